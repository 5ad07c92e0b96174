"""A boosted process against a plain one. `comparison/__main__.py` says how to look at a case that differs."""

import pytest
from boost.comparison import faults, random_cases
from boost.comparison.records import record
from boost.comparison.sides import compare, explain, report
from cores import needs_core

pytestmark = needs_core


def agree(arguments, at_least):
    count, differing = compare(arguments.split())
    if differing:
        again = f"PYTHONPATH=tests python -m boost.comparison {arguments} --only CASE"
        pytest.fail(f"{report(count, differing)}\n\nFor one of them: {again}", pytrace=False)
    assert count >= at_least


def test_random_calls_agree():
    agree("random --count 3000", at_least=3000)


@pytest.mark.sweep
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("arguments", "at_least"),
    [
        ("random --seed 1 --count 12000", 12000),
        ("large --seed 2 --threads 2", 600),
        ("ops", 20000),
        ("modules", 2000),
        ("optimizers", 500),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_all_agree(arguments, at_least):
    agree(arguments, at_least)


@pytest.fixture(scope="module")
def negations():
    """Random cases that the faults touch, with their records."""
    cases = [case for case in random_cases.cases(seed=0, count=6000) if " = -" in case.title or ".neg()" in case.title]
    return [(case, record(case)) for case in cases]


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ("last_bit", "/bits"),
        ("nan_sign", "/bits"),
        ("strides", "/strides"),
        ("version", "/version"),
        ("view", "/base"),
        ("node", "/grad_fn"),
        ("gradient", ".grad/bits"),
        ("error_text", "/error"),
        ("warning", "warnings"),
        ("stale_plan", "run 1, result"),
    ],
)
def test_a_fault_is_found_and_named(negations, fault, field):
    with faults.injected(fault):
        assert any(field in explain(plain, record(case), most=99).partition("\n")[2] for case, plain in negations)


@pytest.mark.sweep
@pytest.mark.parametrize("arguments", ["random --count 1000", "ops --only neg/float32"])
def test_a_fault_in_the_boosted_process_is_reported(arguments):
    count, differing = compare(arguments.split(), ["--boost", "on", "--fault", "last_bit"])
    assert 0 < len(differing) < count
    assert all(part in report(count, differing) for part in ("a0 = ", "strides (", "plain: ", "boosted: "))
