"""Some of torch's functions have overloads or options that no op covers. The public functions hand those to torch."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..dispatcher.call.diagnose import translate
from ..dispatcher.errors import describe

T = TypeVar("T")


def through_torch(name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls `function`, and turns its refusal into a PyboostError that names the public function."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        given = [*map(describe, args), *(f"{key}={describe(value)}" for key, value in kwargs.items())]
        translate(error, name, f" (called with {', '.join(given)})")
        raise
