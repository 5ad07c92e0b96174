"""Counts the calls that run on the CPU in a device's stead, and applies the user's policy to them."""

import os
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, cast, get_args

import torch

from .. import profiler
from ..errors import ArgumentValueError, FallbackError, PyboostError, describe, named
from ..schema.values import as_items, wrong_type
from ..text import printable, shortened, suggest
from .aten import find_op
from .op import OPS

Policy = Literal["allow", "warn", "error", "force"]
Rule = tuple[Policy, frozenset[str] | None]

COPY = "aten::copy_"

_VARIABLE = "PYBOOST_FALLBACK"
_ROOT = Path(__file__).parents[2]  # In a checkout, this holds users' scripts too.
_OURS = (
    *(f"{_ROOT / folder}{os.sep}" for folder in ("dispatcher", "devices", "customize", "_functions", "pyboost")),
    f"{Path(torch.__file__).parent}{os.sep}",
)

rules: list[Rule] = []  # later ones win
warned: set[str] = set()
counts: dict[str, int] = defaultdict(int)  # `+= 1` makes no call, so Python cannot change threads within it.


class FallbackWarning(UserWarning):
    """An op ran on the CPU under the policy "warn"."""


def fallback_counts() -> dict[str, int]:
    """How often each op has fallen back to the CPU in this process, the most frequent first."""
    return dict(Counter(counts.copy()).most_common())


def make_rule(policy: str, ops: Iterable[str] | str | None) -> Rule:
    return _checked_policy(policy), None if ops is None else frozenset(map(_checked_name, op_names(ops)))


def op_names(ops: Iterable[str] | str) -> tuple[str, ...]:
    return (ops,) if isinstance(ops, str) else as_items(ops, "ops", "the name of an op, or a list of them")


def rules_from_environment() -> list[Rule]:
    """Reads a setting such as `warn,Mul=force,aten::add=error`. Entries that name an op win over the rest."""
    entries = [entry.rpartition("=") for entry in os.environ.get(_VARIABLE, "").split(",") if entry.strip()]
    entries.sort(key=lambda entry: bool(entry[0]))
    try:
        return [make_rule(policy.strip(), name.strip() or None) for name, _, policy in entries]
    except PyboostError as error:
        raise ArgumentValueError(f"{_VARIABLE}={os.environ[_VARIABLE]!r}: {error}") from None


def policy_for(counted_as: str, also: list[str]) -> Policy:
    """The policy for a fallback that is counted under one name, and answers to the others too."""
    names = {counted_as, *also, *(name.partition(".")[0] for name in also)}
    for policy, ops in reversed(rules):
        if counted_as == COPY and policy in ("warn", "error"):
            # No device could do without copies, so it takes a rule of their own to object to them.
            if ops is not None and COPY in ops:
                return policy
        elif ops is None or not ops.isdisjoint(names):
            return policy
    return "allow"


def admit(op: str, policy: Policy, device: str, reason: str) -> None:
    """Lets one fallback go ahead, or refuses it."""
    if policy == "error":
        raise named(FallbackError(f"would fall back from {device} to the CPU, which the policy forbids: {reason}"), op)
    if policy == "warn" and op not in warned:
        warned.add(op)
        message = printable(shortened(f"{op} falls back from {device} to the CPU: {reason}"))
        warnings.warn(message, FallbackWarning, _user_level())
    if event := profiler.current_event():
        event.route, event.reason = "fallback", reason


def reason_of(refusal: Exception) -> str:
    return str(refusal.args[0]) if refusal.args else "its kernel refused the call"


def _user_level() -> int:
    """The stack level, as `warnings.warn` in our caller counts it, of the first frame outside us and torch."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith((*_OURS, "<pyboost")):
        frame, level = frame.f_back, level + 1
    return level


def _checked_policy(policy: str) -> Policy:
    if isinstance(policy, str) and policy in get_args(Policy):
        return cast(Policy, policy)
    near = suggest(policy if isinstance(policy, str) else "", get_args(Policy))
    raise ArgumentValueError(f"{describe(policy)} is no fallback policy{near}")


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise wrong_type("each of ops", "the name of an op", name)
    if name.removesuffix(".backward") not in OPS:
        namespace, _, packet = name.partition("::")
        # A bare ATen name covers its overloads, so it need not pick out one.
        if not (packet and "." not in packet and hasattr(getattr(torch.ops, namespace), packet)):
            return find_op(name).name
    return name
