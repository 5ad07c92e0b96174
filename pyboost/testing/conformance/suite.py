"""The conformance suite: a device's memory, then each of its kernels."""

import functools
import inspect
import itertools
import re
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import torch

from ...dispatcher import ArgumentValueError, Device, plugins
from ...dispatcher.call.aten import find_op
from ...dispatcher.call.kernel import Kernel, call_dtypes
from ...dispatcher.call.op import ANY_DEVICE, Args, Op
from ...dispatcher.call.policy import op_names
from ...dispatcher.decompose import decomposition
from ...dispatcher.errors import dtype_name
from ...dispatcher.signals import unless_interrupt
from . import memory_checks
from .calls import ops_of, size_of
from .declarations import skip_for
from .faults import Fault, summarise
from .sampling import NoSamples, dtypes_of, samples_of
from .shrink import shrink
from .snippet import snippet
from .trial import DeviceLike, checking, enable, try_call
from .variations import variations, with_mixed_dtypes

MEMORY = "memory"
_SAME_CODE = "nothing was compared: its kernel computes with the CPU's own code"

Status = Literal["passed", "failed", "unchecked", "skipped"]


@dataclass(frozen=True)
class Result:
    """How the kernels of one op fared, or, if `name` is "memory", the device's memory interface."""

    name: str
    status: Status
    detail: str = ""  # what failed, or what was left out and why
    cases: int = 0  # those that ran the kernel and agreed with the CPU
    fell_back: int = 0  # those that the kernel did not take, and which so checked nothing
    dtypes: tuple[str, ...] = ()  # of the cases that agreed
    reproducer: str = ""  # a program that shows the failure
    seconds: float = 0.0


def check_device(device: DeviceLike, ops: Iterable[str] | str | None = None) -> list[Result]:
    """Enables `device`, and checks its memory and then its kernels for `ops` (by default, all) against the CPU."""
    place = enable(device)
    memory = check_memory(place)
    return [memory, *(check_op(op, place, memory) for op in select(place.type, ops))]


def conformance_tests(
    device: DeviceLike, ops: Iterable[str] | str | None = None, *, strict: bool = False
) -> Callable[[str], None]:
    """Enables `device`, and returns a pytest test with a case for its memory and for each op that it has a kernel for.

        test_conformance = conformance_tests("mydev")

    An op that could not be checked shows as skipped or, if `strict`, fails.
    """
    import pytest  # It is no dependency of pyboost's.

    place = enable(device)
    chosen = {op.name: op for op in select(place.type, ops)}
    memory = functools.cache(functools.partial(check_memory, place))

    @pytest.mark.parametrize("name", [MEMORY, *chosen])
    def test_conformance(name: str) -> None:
        result = memory() if name == MEMORY else check_op(chosen[name], place, memory())
        verdict = f"{name} {result.status}: {result.detail}"
        if result.status == "failed" or (strict and result.status == "unchecked"):
            pytest.fail(f"{verdict}\n\n{result.reproducer}".rstrip(), pytrace=False)
        if result.status != "passed":
            pytest.skip(verdict)

    return test_conformance


def select(device: str, names: Iterable[str] | str | None) -> list[Op]:
    if names is None:
        return ops_of(device)
    ops = list(dict.fromkeys(map(find_op, op_names(names))))
    for op in ops:
        if device not in op.kernels and not decomposition.applies(op, device):
            raise ArgumentValueError(f"{device} has no kernel for {op.name}; `pyboost devices` lists those it has")
    return ops


def decomposed_ops(device: str) -> list[Op]:
    """The ATen ops that the device serves by rules of their own."""
    if not decomposition.has_primitives(device):
        raise ArgumentValueError(f"{device} has no primitives, so it runs no rules")
    return [op for op in decomposition.ops_with_rules() if device not in op.kernels]


def check_memory(place: torch.device) -> Result:
    if not __debug__:
        return Result(MEMORY, "unchecked", "its checks are assertions, which python -O removes")
    device, start = plugins.enabled[place.type], time.perf_counter()
    for passed, check in enumerate(memory_checks.CHECKS):
        try:
            with checking(place):
                check(device)
        except unless_interrupt(Exception) as error:
            detail = str(error) if isinstance(error, AssertionError) and str(error) else summarise(error)
            body = textwrap.dedent(inspect.getsource(check).partition("\n")[2]).rstrip()
            return Result(MEMORY, "failed", detail, passed, reproducer=_with_device(body, type(device)))
    return Result(MEMORY, "passed", cases=len(memory_checks.CHECKS), seconds=time.perf_counter() - start)


def check_op(op: Op, place: torch.device, memory: Result) -> Result:
    if reason := skip_for(op, place.type):
        return Result(op.name, "skipped", reason)
    if memory.status == "failed":
        return Result(op.name, "unchecked", "the device's memory must work first")
    if op.overload is None and not op.kernels.keys() & {"cpu", ANY_DEVICE}:
        return Result(op.name, "unchecked", "it has no CPU function to compare with")
    if op.overload is None and op.schema.is_comm_op:
        return Result(op.name, "unchecked", "it needs other ranks")
    start = time.perf_counter()
    with checking(place):
        result = _Examination(op, place).run()
    return replace(result, seconds=time.perf_counter() - start)


class _Examination:
    """Takes one op through its cases, as far as the first that fails."""

    def __init__(self, op: Op, place: torch.device) -> None:
        self.op, self.place = op, place
        self.counts: Counter[str] = Counter()
        self.reasons: dict[str, str] = {}  # the first for each way in which a case can check nothing
        self.kernels: list[Kernel] = []  # those that ran on data
        self.dtypes: set[torch.dtype] = set()
        self.failure: tuple[Args, Fault] | None = None

    def run(self) -> Result:
        try:
            samples = samples_of(self.op, self.place.type)
        except NoSamples as lack:
            return Result(self.op.name, "unchecked", str(lack))
        except unless_interrupt(Exception) as error:
            return Result(self.op.name, "failed", f"making its samples raised {summarise(error)}")
        # The plain cases come first, so that a failure is shown in its plainest form.
        taken = [
            [args for index, args in enumerate(cases) if self._attempt(args, twice=index < 2)]
            for cases in samples.values()
        ]
        for case in itertools.chain(variations(self.op, taken), with_mixed_dtypes(self.op, samples)):
            if self.failure:
                break
            self._attempt(case)
        return self._failed(*self.failure) if self.failure else self._concluded()

    def _attempt(self, args: Args, twice: bool = False) -> bool:
        """Returns whether a kernel took the case."""
        if self.failure:
            return False
        if reason := skip_for(self.op, self.place.type, args):
            return self._leave_out("skipped", reason)
        trial = try_call(self.op, self.place, args, twice=twice)
        if trial.fault:
            self.failure = args, trial.fault
            return False
        if trial.refusal:
            return self._leave_out("refused", summarise(trial.refusal).splitlines()[0])
        if trial.kernel is None:
            return self._leave_out("fell back", trial.declined)
        self.counts["random" if trial.is_random else "agreed"] += 1
        if size_of(args) or not self.op.tensor_slots:  # Empty tensors alone show nothing of a kernel.
            if trial.kernel not in self.kernels:
                self.kernels.append(trial.kernel)
            self.dtypes |= call_dtypes(self.op.names, args, ())
        return True

    def _leave_out(self, how: str, reason: str) -> bool:
        self.counts[how] += 1
        self.reasons.setdefault(how, reason)
        return False

    def _failed(self, args: Args, fault: Fault) -> Result:
        def still_fails(case: Args) -> bool:
            nonlocal fault
            found = None if skip_for(self.op, self.place.type, case) else try_call(self.op, self.place, case).fault
            if found is None or found.kind != fault.kind:
                return False
            fault = found
            return True

        note = ""
        if still_fails(args):
            args = shrink(self.op, args, still_fails)
        else:
            note = " (it did not fail again, so it depends on earlier calls or on timing)"
        return replace(self._result("failed", fault.text + note), reproducer=snippet(self.op, self.place.type, args))

    def _concluded(self) -> Result:
        counts, reasons, kernels = self.counts, self.reasons, self.op.kernels.get(self.place.type, ())
        if counts["random"] > counts["agreed"]:
            return self._result("unchecked", "its values are random; only shapes, dtypes and side effects agree")
        if not self.kernels:
            if "skipped" in reasons:
                return self._result("skipped", reasons["skipped"])
            if "fell back" in reasons:
                return self._result("unchecked", f"every sample with data fell back: {reasons['fell back']}")
            if "refused" in reasons:
                return self._result("unchecked", f"the CPU refused every sample with data: {reasons['refused']}")
            return self._result("unchecked", "its samples hold no data")
        if any(getattr(kernel.function, "uses_cpu_code", False) for kernel in self.kernels):
            # Its cases still ran, since they can show a fault in what surrounds that code, such as a layout.
            return replace(self._result("unchecked", _SAME_CODE), cases=0, dtypes=())

        notes = [f"{counts['skipped']} skipped: {reasons['skipped']}"] if "skipped" in reasons else []
        notes += [f"{counts['random']} random cases agree only in form"] * bool(counts["random"])
        declared = {dtype for kernel in kernels if kernel.dtypes for dtype in dtypes_of(self.op, kernel)}
        if missed := sorted(map(dtype_name, declared - self.dtypes)):
            notes.append(f"no case for {', '.join(missed)}")
        unreached = [kernel.function for kernel in kernels if kernel not in self.kernels]
        if unreached and "skipped" not in reasons:
            names = ", ".join(f"{getattr(function, '__name__', function)}()" for function in unreached)
            return self._result("unchecked", "; ".join([f"no sample reached {names}", *notes]))
        return self._result("passed", "; ".join(notes))

    def _result(self, status: Status, detail: str) -> Result:
        dtypes = tuple(sorted(map(dtype_name, self.dtypes)))
        return Result(self.op.name, status, detail, self.counts["agreed"], self.counts["fell back"], dtypes)


def _with_device(body: str, kind: type[Device]) -> str:
    body = re.sub(r"unless_interrupt(?=\()", "", body)  # The program needs only the exceptions.
    header = [f"import {module}" for module in ("gc", "weakref", "torch") if re.search(rf"\b{module}\.", body)]
    header += ["from pyboost import Device"] * ("Device." in body)
    header += [f"from {kind.__module__} import {kind.__name__}"]
    return "\n".join([*header, "", f"device = {kind.__name__}()", body])
