"""Reads a YAML file into a tree of text that knows its lines, within fixed limits.

The tree is built from the parser's events, since a composer would recurse and expand aliases before any limit
could be applied. Scalars stay text: what they mean depends on their key.
"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..errors import OpFileNotFoundError, SchemaError, describe
from ..signals import unless_interrupt
from ..text import suggest

MAX_BYTES = 1_000_000
MAX_DEPTH = 32

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = {None, "!"} | {f"tag:yaml.org,2002:{name}" for name in "str int float bool null seq map".split()}  # noqa: SIM905
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL")


class Node(NamedTuple):
    value: "str | list[Node] | dict[str, Node]"
    file: str
    line: int  # for a mapping's value, the line of its key
    size: int = 1  # roughly its length in characters, with aliases written out
    height: int = 0
    quoted: bool = False

    def error(self, message: str) -> SchemaError:
        return SchemaError(f"{self.file}:{self.line}: {message}")

    @property
    def is_null(self) -> bool:
        return self.value in _NULLS and not (self.quoted and self.value)

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be a single value")
        return self.value.strip()

    def flag(self, what: str) -> bool:
        text = self.text(what)
        if text.lower() not in _TRUTH:
            raise self.error(f"{what} must be True or False, not {describe(text)}")
        return _TRUTH[text.lower()]

    def words(self, what: str) -> list[str]:
        """The items of a comma-separated string or of a list."""
        if isinstance(self.value, list):
            return [item.text(what) for item in self.value]
        return [] if self.is_null else [word.strip() for word in self.text(what).split(",") if word.strip()]

    def mapping(self, what: str, keys: Collection[str] | None = None) -> "dict[str, Node]":
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            given = f"the text {describe(self.value)}" if isinstance(self.value, str) else "a list"
            raise self.error(f"{what} must be a mapping of keys to values, but is {given}")
        for key, node in self.value.items():
            if keys is not None and key not in keys:
                raise node.error(f"unknown key {describe(key)} in {what}{suggest(key, keys)}")
        return self.value


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's refusal to read `path` into an error that names it."""
    try:
        yield
    except unless_interrupt(FileNotFoundError):
        raise OpFileNotFoundError(f"{path}: no such file or folder") from None
    except unless_interrupt(OSError) as error:
        raise SchemaError(f"{path}: {error.strerror}") from None
    except unless_interrupt(ValueError) as error:
        raise SchemaError(f"{str(path)!r} cannot be a path: {error}") from None


def read_documents(path: Path) -> list[Node]:
    with reading(path), path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise SchemaError(f"{path}:1: an op file may not be larger than 1 MB")

    try:
        events = yaml.parse(data, Loader=_Loader)
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents, size = [], 0
        for _ in starts:
            documents.append(_build(next(events), events, str(path), anchors={}, depth=1))
            _check_swelling(size := size + documents[-1].size, documents[-1])
        return documents
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise SchemaError(
            f"{path}:{line}: not valid YAML: {error.problem}{context}{_unseen_cause(data, line)}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise SchemaError(f"{path}:{line}: not UTF-8 or UTF-16 text: {error.reason}") from None


def _unseen_cause(data: bytes, line: int) -> str:
    """Points out a fence, or a character that looks like a space, on the line that failed or the one before."""
    lines = data.decode(errors="replace").splitlines()
    for number, text in list(enumerate(lines, 1))[max(line - 2, 0) : line]:
        if text.startswith("```"):
            return f" (line {number} is a Markdown fence; delete it)"
        for character, name in (("\t", "a tab"), ("\xa0", "a no-break space")):
            if character in text:
                return f" (line {number} has {name}; use plain spaces)"
    return ""


def _build(event: Any, events: Iterator[Any], file: str, anchors: dict[str, Node], depth: int) -> Node:
    here = Node("", file, event.start_mark.line + 1)
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise here.error(f"the alias *{event.anchor} has no anchor before it")
        node = anchors[event.anchor]
        if depth + node.height - 1 > MAX_DEPTH:
            raise here.error(f"nested deeper than {MAX_DEPTH} levels")
        return node
    if event.tag not in _PLAIN_TAGS:
        raise here.error(f"the tag {event.tag} is not allowed in an op file")

    if isinstance(event, yaml.ScalarEvent):
        node = Node(event.value, file, here.line, len(event.value) + 1, quoted=bool(event.style))
    else:
        if depth > MAX_DEPTH:
            raise here.error(f"nested deeper than {MAX_DEPTH} levels")
        children: list[Node] = []
        size, height = 1, 0
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            child = _build(inner, events, file, anchors, depth + 1)
            children.append(child)
            size, height = size + child.size, max(height, child.height)
            _check_swelling(size, here)
        value = _pair_up(children) if isinstance(event, yaml.MappingStartEvent) else children
        node = Node(value, file, here.line, size, height + 1)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _check_swelling(size: int, where: Node) -> None:
    if size > 2 * MAX_BYTES:
        raise where.error("aliases swell this file far beyond 1 MB")


def _pair_up(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("a key")
        if name in own:
            raise key.error(f"duplicate key {describe(name)}, first given on line {own[name].line}")
        own[name] = Node(value.value, key.file, key.line, value.size, value.height, value.quoted)
    if (merge := own.pop("<<", None)) is None:
        return own
    merged: dict[str, Node] = {}
    for source in reversed(merge.value if isinstance(merge.value, list) else [merge]):
        merged |= source.mapping("what '<<' merges")
    return merged | own
