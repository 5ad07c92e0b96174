"""What messages do with users' text. It needs no torch."""

import re
from collections.abc import Iterable
from functools import partial

# What a terminal acts on, but for line feeds and tabs; what reorders the text around it; and what cannot be encoded.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a mistyped word: its near matches, or else the choices if they are few."""
    import difflib  # Only failures need it, and import time counts.

    by_folded = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(word.casefold(), by_folded):
        return f"; did you mean {' or '.join(repr(by_folded[name]) for name in near)}?"
    if 0 < len(by_folded) <= 12:
        return f"; expected one of {', '.join(map(repr, by_folded.values()))}"
    return ""


def printable(text: str) -> str:
    """`text` with its control characters spelt out, as in a Python literal."""
    return re.sub(_CONTROLS, lambda match: repr(match[0])[1:-1], text)


def shortened(message: str) -> str:
    """Cuts the middle out of any word, list of numbers or line that only a user's value can have made so long."""
    for too_long, kept in (r"(?<!\S)\S{300,}", 100), (r"(?<![-\d(), ])[-\d(), ]{300,}", 60), (r"(?m)^.{2000,}", 350):
        message = re.sub(too_long, partial(_ends, kept), message)
    return message


def _ends(kept: int, match: re.Match[str]) -> str:
    return f"{match[0][:kept]}...{match[0][-kept:]}"
