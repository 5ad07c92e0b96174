"""What the suite reports, what a plugin can declare, and that right kernels pass."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from processes import run_source
from torch import float16, float32, float64

import pyboost as pb
from pyboost.dispatcher.call.op import OPS
from pyboost.testing import (
    MismatchError,
    TensorMaker,
    assert_matches_cpu,
    check_device,
    conformance_tests,
    declare_skip,
    declare_tolerance,
    register_samples,
)
from pyboost.testing.conformance.sampling import registered_samples

BUILT_IN = [name for name, op in OPS.items() if not op.schema.is_comm_op and op.kernels.keys() & {"cpu", "*"}]


def result_of(name):
    return check_device("npusim", name)[1]


@pytest.fixture
def cube(plant, tmp_path):
    """An op that a plugin brings."""
    (tmp_path / "cube.yaml").write_text("cube: {args: {x: {dtype: tensor}}, returns: {output: {dtype: tensor}}}")
    pb.load_ops(tmp_path / "cube.yaml")
    plant("Cube", lambda x: x * x * x, [float32])
    return pb.register("Cube", "cpu")


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_op_has_samples_that_it_accepts(restored_registry, name):
    accepted = []
    for dtype in float32, torch.int32, torch.int64:
        samples = registered_samples(OPS[name], dtype)
        accepted.append(sum(accepts(name, args) for args in samples) / max(len(samples), 1))
    assert max(accepted) >= 0.75


def accepts(name, args):
    try:
        pb.OpRunner(name)(*args)
    except pb.PyboostError:
        return False
    return True


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in BUILT_IN if "cpu" in OPS[name].kernels])
def test_a_right_kernel_passes(plant, name):
    plant(name, pb.OpRunner(name))
    if OPS[name].written_slots:
        pb.register(name, "npusim")(in_place_on_the_host)
    result = result_of(name)
    assert result.status == "passed", result


def in_place_on_the_host(op, *args):
    with pb.fallback_policy("force", op.name):
        return op(*args)


def test_other_rounding_is_no_failure(plant):
    def one_by_one(x, dim, keepdim, dtype):
        terms = x.to(dtype or x.dtype).flatten().numpy()
        return (
            torch.tensor(terms.cumsum()[-1])
            if x.numel() and not dim and not keepdim
            else x.sum(dim, keepdim, dtype=dtype)
        )

    plant("SumExt", one_by_one, [float32])
    assert result_of("SumExt").status == "passed"
    cancelling = torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    assert_matches_cpu("npusim", "SumExt", cancelling - cancelling.mean())

    plant("LayerNormExt", lambda x, *rest: [t.float() for t in torch.native_layer_norm(x.double(), *rest)])
    assert_matches_cpu("npusim", "LayerNormExt", torch.tensor([[7.9, 7.9001, 7.9002]]), (3,))


def test_small_values_are_checked_as_closely_as_large_ones(plant):
    plant("Mul", lambda x, y: x * y * 1.001)
    for scale in 1e-12, 1.0, 1e12:
        with pytest.raises(MismatchError):
            assert_matches_cpu("npusim", "Mul", torch.tensor([1.0, 2.0]) * scale, torch.tensor([3.0, 4.0]))


def test_large_integers_must_be_equal(plant):
    plant("Identity", lambda x: x.double().long())
    with pytest.raises(MismatchError, match=f"where the CPU has {2**60 + 1}"):
        assert_matches_cpu("npusim", "Identity", torch.tensor([2**60 + 1]))


def test_a_plugins_op_is_unchecked_until_it_has_a_reference_and_samples(cube):
    assert (result_of("Cube").status, result_of("Cube").detail) == (
        "unchecked",
        "it has no CPU function to compare with",
    )
    cube(lambda op, x: x**3)
    assert result_of("Cube").status == "unchecked" and "register_samples('Cube')" in result_of("Cube").detail
    register_samples("Cube")(lambda make: [make(0)])
    assert (result_of("Cube").status, result_of("Cube").detail) == ("unchecked", "its samples hold no data")
    register_samples("Cube")(lambda make: [(make(2, 3),)])
    assert result_of("Cube").status == "passed"


@pytest.mark.parametrize(
    ("sampler", "status", "says"),
    [
        (lambda make: [("text",)], "unchecked", "the CPU refused every sample"),
        (lambda make: [(make(1), make(1))], "failed", "got 2 arguments"),
        (lambda make: [make(1).to("npusim")], "failed", "x must be a dense CPU tensor"),
        (lambda make: 1 / 0, "failed", "making its samples raised ZeroDivisionError"),
    ],
)
def test_bad_samples_never_pass(cube, sampler, status, says):
    cube(lambda op, x: x**3)
    register_samples("Cube")(sampler)
    result = result_of("Cube")
    assert result.status == status and says in result.detail


@pytest.mark.parametrize(("factor", "status"), [(3, "passed"), (2, "failed")])
def test_a_registered_backward_is_held_against_finite_differences(cube, factor, status):
    cube(lambda op, x: torch.from_numpy(x.detach().numpy() ** 3))
    register_samples("Cube")(lambda make: [make(2, 3)])
    pb.register_backward("Cube")(lambda grad, output, x: grad * factor * x * x)
    result = result_of("Cube")
    assert result.status == status and ("finite differences" in result.detail) == (status == "failed")


def test_random_values_leave_a_kernel_unchecked(cube):
    cube(lambda op, x: torch.rand_like(x))
    register_samples("Cube")(lambda make: [make(2, 3), make(0)])
    state = torch.get_rng_state()
    assert result_of("Cube").status == "unchecked"
    assert torch.equal(torch.get_rng_state(), state)


def test_a_random_kernel_and_a_random_sampler_leave_the_generator_alone(cube, plant):
    cube(lambda op, x: torch.rand_like(x))
    plant("Cube", torch.rand_like, [float32])
    register_samples("Cube")(lambda make: [torch.randn(3)])
    state = torch.get_rng_state()
    assert "random" in result_of("Cube").detail
    assert torch.equal(torch.get_rng_state(), state)
    first, _, second = registered_samples(OPS["Cube"], float32), torch.rand(1), registered_samples(OPS["Cube"], float32)
    assert torch.equal(first[0][0], second[0][0])


def test_another_thread_draws_as_if_there_were_no_check(plant):
    def draw():
        return torch.rand(1, dtype=float64).item()

    def silu(x):
        drawn.append(other_thread.submit(draw).result())
        return F.silu(x)

    plant("SiLU", silu)
    drawn = []
    torch.manual_seed(5)
    with ThreadPoolExecutor(1) as other_thread:
        for _ in range(2):
            assert_matches_cpu("npusim", "SiLU", torch.ones(2))
    torch.manual_seed(5)
    assert len(drawn) > 2 and drawn == [draw() for _ in drawn]


def decline(*args):
    raise pb.Unsupported("not today")


def test_cases_that_fell_back_check_nothing(plant):
    plant("SiLU", lambda x: decline() if x.numel() else x.clone(), [float32])
    result = result_of("SiLU")
    assert (result.status, result.detail) == ("unchecked", "every sample with data fell back: not today")
    with pytest.raises(pb.Unsupported, match="checked no kernel: not today"):
        assert_matches_cpu("npusim", "SiLU", torch.ones(1))


def test_an_overload_that_no_sample_reached_is_unchecked(plant):
    plant("SiLU", F.silu, [float32])
    pb.register("SiLU", "npusim", [float16])(decline)
    result = result_of("SiLU")
    assert (result.status, result.detail) == ("unchecked", "no sample reached decline(); no case for float16")


def test_the_callers_settings_do_not_change_the_verdict(plant):
    plant("SiLU", F.silu, [float32])
    plain = result_of("SiLU")
    with pb.fallback_policy("force"), torch.inference_mode(), torch.device("npusim"):
        result = result_of("SiLU")
    assert (result.status, result.cases) == ("passed", plain.cases)


def test_a_declared_tolerance_holds_for_its_dtypes_and_goes_into_the_program(plant):
    plant("SiLU", lambda x: F.silu(x) * 1.001, [float32, float64])
    declare_tolerance("SiLU", "npusim", rtol=2e-3, atol=1e-30, dtypes=[float32])
    assert "dtype=torch.float64" in result_of("SiLU").reproducer
    declare_tolerance("SiLU", "npusim", rtol=2e-3, atol=1e-30)
    assert result_of("SiLU").status == "passed"
    declare_tolerance("SiLU", "npusim", rtol=1e-4, atol=0)
    assert 'declare_tolerance("SiLU", "npusim", rtol=0.0001, atol=0)' in result_of("SiLU").reproducer


def test_skips_are_reported(plant):
    plant("SiLU", lambda x: F.silu(x) + (x.dim() == 0) + (x.dtype == float16), [float32, float16])
    declare_skip("SiLU", "other", "not this device")
    declare_skip("SiLU", "npusim", "no scalars", when=lambda x: x.dim() == 0)
    assert "float16" in result_of("SiLU").reproducer
    declare_skip("SiLU", "npusim", "no halves", dtypes=[float16])
    result = result_of("SiLU")
    assert (result.status, result.dtypes) == ("passed", ("float32",)) and "skipped: no scalars" in result.detail
    declare_skip("SiLU", "npusim", "known")
    assert (result_of("SiLU").status, result_of("SiLU").detail) == ("skipped", "known")


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: register_samples("Mull"), "did you mean 'Mul'"),
        (lambda: register_samples("Mul")(3), "a function"),
        (lambda: declare_tolerance("Mul", "npusim", rtol=-1, atol=0), "rtol must be"),
        (lambda: declare_tolerance("Mul", "npusim", rtol=0, atol=float("nan")), "atol must be"),
        (lambda: declare_tolerance("Mul", "npusim", rtol=0, atol=0, dtypes=["float32"]), "dtypes must be"),
        (lambda: declare_skip("Mul", "npusim", ""), "reason must be"),
        (lambda: declare_skip("Mul", "it is slow", "npusim"), "device must be"),
        (lambda: declare_skip("Mul", "npusim", "why", when=True), "when must be"),
        (lambda: assert_matches_cpu("npusim", "Mul", torch.ones(2), torch.ones(3)), "Mul: "),
        (lambda: assert_matches_cpu("npusim", "Mul", torch.ones(2), othr=1), "did you mean 'other'"),
        (lambda: assert_matches_cpu("npusim", "SiLU", torch.ones(2)), "npusim has no kernel"),
    ],
)
def test_a_mistake_is_named(restored_registry, mistake, says):
    with pytest.raises(pb.PyboostError, match=says):
        mistake()


def test_the_suite_as_pytest_tests(plant):
    plant("SiLU", torch.relu)
    names = ["SiLU", "NPUGetFloatStatusV2", "DepthwiseConv2D"]
    test = conformance_tests("npusim", names)
    assert test.pytestmark[0].args == ("name", ["memory", *names])
    test("memory")
    test("DepthwiseConv2D")
    with pytest.raises(pytest.fail.Exception, match="assert_matches_cpu"):
        test("SiLU")
    with pytest.raises(pytest.skip.Exception, match="unchecked"):
        test("NPUGetFloatStatusV2")
    with pytest.raises(pytest.fail.Exception, match="unchecked"):
        conformance_tests("npusim", names, strict=True)("NPUGetFloatStatusV2")


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.uint64, torch.bfloat16, torch.complex64])
def test_the_maker_is_repeatable_and_keeps_to_its_range(dtype):
    first, second = (TensorMaker(dtype)(50, low=0, high=3) for _ in range(2))
    assert first.dtype == TensorMaker(dtype).extremes().dtype == dtype and first.tolist() == second.tolist()
    assert len(set(first.tolist())) > 1 and all(0 <= complex(value).real <= 3 for value in first.tolist())


def test_without_the_extra_an_aten_kernel_is_unchecked(plant, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyboost.testing.conformance.opinfo", None)
    plant("aten::erfinv", torch.erfinv, [float32])
    result = result_of("aten::erfinv")
    assert result.status == "unchecked" and "pip install expecttest" in result.detail
    register_samples("aten::erfinv")(lambda make: [make(2, 3, low=-0.9, high=0.9)])
    assert result_of("aten::erfinv").status == "passed"


@pytest.mark.sweep
def test_importing_it_is_cheap():
    run_source("""
        import sys, pyboost.testing
        heavy = {"pytest", "rich", "expecttest", "pyboost.testing.samples.entries"}
        assert not heavy & set(sys.modules)
        """)
