"""Op-info rows on npusim: each row runs, in its layouts, and a call with none falls back visibly."""

import sys

import pytest
import torch
from cores import in_python
from ops.support import ENTRIES, assert_same, batch, copied, good_calls, half, outputs_of, rand
from torch import float16, float32, float64

import pyboost as pb
from pyboost.customize.npusim.whole_tensor import runner
from pyboost.dispatcher.call.op import OPS
from pyboost.testing.samples.blocks import PAIRS
from pyboost.testing.samples.entries import ints

# The extents cross the edges of the blocks.
CALLS = {
    "SpaceToBatchND": (rand(2, 17, 3, 4), (2, 3), PAIRS),
    "BatchToSpaceND": (rand(12, 17, 2, 1), (2, 3), PAIRS),
    "SpaceToBatch": (rand(2, 33, 3, 4), 2, PAIRS),
    "BatchToSpace": (rand(8, 33, 2, 3), 2, PAIRS),
    "BNInferGrad": (rand(2, 17, 3, 2), rand(17), rand(17), 0.0),
    "BNTrainingUpdate": (*batch(half(2, 17, 3, 2)), 1e-3, 0.25),
    "DynamicBroadcastTo": (rand(3, 1) * 9, ints([2, 3, 4])),
    "DataFormatDimMap": (ints([[0, 1, -2], [3, -4, 2]]), "NHWC", "NCHW"),
    "DepthwiseConv2D": (half(2, 17, 6, 5), half(1, 17, 3, 2), half(17), (2, 1), (1, 2), (1, 0, 2, 1)),
    "GatherNd": (rand(2, 3, 2) * 9, ints([[1, -1], [0, 2]]), True),
    "InplaceIndexAdd": (rand(2, 3) * 9, ints([2, 0, 2]), rand(2, 3) * 9, 1),
    "ScatterMul": (rand(3, 2) * 3, ints([2, 0, 2]), rand(3, 2) * 2, False),
    "ScatterNdAdd": (rand(3, 2) * 9, ints([[2], [0], [2]]), rand(3, 2) * 9, False),
    "MatMul": (rand(17, 33) * 2, rand(33, 18) * 2, False, False, rand(18) * 9, None),
    "Cast": (rand(2, 3) * 9, None),
}


def rows_of(name):
    return [row for kernel in OPS[name].kernels["npusim"] for row in kernel.rows]


def reference(name, args):
    """Not the CPU's function, which several of these kernels call."""
    if name in ("ScatterMul", "ScatterNdAdd"):
        args = args[:3]  # It has no use_locking.
    if name == "TransData" and len(args) == 3 and args[2] == "ND":
        args = (*args[:2], "NCHW")
    return ENTRIES[name].reference(*copied(args))


def profiled(name, args):
    args = copied(args, "npusim")
    with pb.profile() as profile:
        result = pb.OpRunner(name)(*args)
    return result, [event for event in profile.events if "::" not in event.op]


@pytest.mark.parametrize(("name", "row"), [(name, row) for name in CALLS for row in rows_of(name)], ids=str)
def test_each_row_equals_an_independent_reference(name, row, monkeypatch):
    op = pb.OpRunner(name)
    given = dict(zip((argument.name for argument in op.schema.args), CALLS[name], strict=True))
    given |= {key: given[key].to(slot.dtype) for key, slot in row.inputs.items()}
    given |= {key: row.outputs[0].dtype for key in ("dst_type", "out_dtype") if key in given}
    pick = runner.pick_row  # An earlier row may have the same dtypes.
    monkeypatch.setattr(runner, "pick_row", lambda _, *call: pick([row], *call))

    with pb.fallback_policy("error"):
        result, events = profiled(name, tuple(given.values()))
    assert_same(outputs_of(result), outputs_of(reference(name, tuple(given.values()))))
    assert [event.route for event in events] == ["kernel"] * len(events)
    assert events[-1].details["row"] == str(row)
    # The kernel got each tensor from a TransData into its row's layout, and its results went back through one.
    steps = [event.details["row"] for event in events[:-1]]
    blocked = [slot for slot in row.inputs.values() if slot.layout != "ND"]
    assert [str(slot) for slot in blocked] == [
        step.partition(" -> ")[2] for step in steps if not step.endswith((" ND", " HWCN"))
    ]
    assert sum(step.endswith(" ND") for step in steps) == (len(row.outputs) if blocked else 0)


@pytest.mark.parametrize("row", rows_of("TransData"), ids=str)
def test_each_row_of_trans_data_equals_the_index_formulas(row):
    source, target = row.inputs["src"], row.outputs[0]
    x = (rand(*(2, 17, 3, 2, 2)[: 5 if "NDC1HWC0" in (source.layout, target.layout) else 4]) * 9).to(source.dtype)
    args = (x, source.layout, target.layout)
    if source.layout not in ("ND", "NHWC", "HWCN", "NCDHW", "NDHWC"):
        args = (reference("TransData", (x, target.layout, source.layout)), *args[1:], x.shape)
    result, (event,) = profiled("TransData", args)
    assert (event.route, event.details["row"]) == ("kernel", str(row))
    assert_same(result, reference("TransData", args))


def functions_that_make_tensors(name, args):
    """The op code, on any device, that returns a tensor during a call."""
    seen = set()

    def note(frame, event, value):
        is_tensor = isinstance(value[0] if type(value) is tuple and value else value, torch.Tensor)
        if event == "return" and is_tensor and frame.f_globals["__name__"].startswith("pyboost.customize"):
            seen.add(frame.f_code)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        with pb.fallback_policy("error"), in_python():
            pb.OpRunner(name)(*args)
    finally:
        sys.setprofile(previous)
    return seen


@pytest.mark.parametrize("name", [name for name in ENTRIES if {"cpu", "npusim"} <= set(OPS[name].kernels)])
def test_just_the_kernels_that_share_the_cpus_code_are_marked_so(name):
    args = (rand(2), float16) if name == "Cast" else CALLS.get(name, good_calls(name)[0])
    on_cpu, on_npusim = (functions_that_make_tensors(name, copied(args, device)) for device in ("cpu", "npusim"))
    (kernel,) = OPS[name].kernels["npusim"]
    assert on_cpu and on_npusim
    assert getattr(kernel.function, "uses_cpu_code", False) == bool(on_cpu & on_npusim)


def test_an_infinity_stays_in_its_channel():
    x = torch.ones(1, 3, 2, 2, dtype=float16)
    x[0, 1, 0, 0] = torch.inf
    result, _ = profiled("DepthwiseConv2D", (x, torch.ones(1, 3, 2, 2, dtype=float16)))
    assert result.flatten().tolist() == [4, torch.inf, 4]


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("MatMul", (rand(2, 2, dtype=float64), rand(2, 2, dtype=float64))),
        ("DepthwiseConv2D", good_calls("DepthwiseConv2D")[0]),
        ("BNInferGrad", (half(2, 3, 1, 1), half(3), half(3))),
        ("ScatterMul", (rand(3), ints([1], torch.int64), rand(1))),
        ("Cast", (rand(3), torch.bool)),
        ("TransData", (rand(1, 1, 1, 1), "NCHW", "C1HWNCoC0")),
    ],
)
def test_with_no_row_it_falls_back_or_lists_the_rows(name, args):
    before = pb.fallback_counts().get(name, 0)
    result, events = profiled(name, args)
    assert (events[-1].route, pb.fallback_counts()[name]) == ("fallback", before + 1)
    assert_same(result, pb.OpRunner(name)(*copied(args)))
    with pb.fallback_policy("error"), pytest.raises(pb.PyboostError, match=f"^{name}: .*no row") as refusal:
        profiled(name, args)
    assert all(str(row) in str(refusal.value) for row in rows_of(name))


@pytest.mark.parametrize(
    ("name", "args"),
    [("SpaceToBatchND", (rand(2, 3, 4), (2, 3), PAIRS)), ("BNInferGrad", (rand(2, 3), rand(3), rand(3)))],
)
def test_a_rank_that_the_layout_cannot_hold_falls_back(name, args):
    (event,) = profiled(name, args)[1]
    assert event.route == "fallback" and "rank 4" in event.reason


def test_a_cast_to_the_same_dtype_is_an_alias(device):
    x = rand(3).to(device)
    with pb.fallback_policy("error"):
        assert pb.OpRunner("Cast")(x, float32) is x


def test_a_row_reads_well():
    assert str(rows_of("BNInferGrad")[0]) == (
        "(grads: float16 NC1HWC0, scale: float32 NC1HWC0, batch_variance: float32 NC1HWC0) -> float16 NC1HWC0"
    )
