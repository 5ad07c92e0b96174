"""The conformance suite as pytest tests."""

import functools
from collections.abc import Callable, Iterable

from .suite import MEMORY, check_memory, check_op, select
from .trial import DeviceLike, enable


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
