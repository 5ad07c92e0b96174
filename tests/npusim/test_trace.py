"""The picture of a core's pipes."""

import contextlib
from xml.etree import ElementTree

import pytest
import torch

import pyboost as pb
from pyboost.npusim import Pipe, SanitizerError, launch, sanitize, trace

F32 = torch.float32


def traced(kernel, *args, block_dim=1, pipelined=True):
    x = torch.zeros(4096).to("npusim")
    with sanitize(False), trace() as recorded, contextlib.suppress(SanitizerError):
        launch(None, kernel, [], [], *args, inouts=[x], block_dim=block_dim, pipelined=pipelined)
    return recorded


class Picture:
    def __init__(self, svg):
        self.root = ElementTree.fromstring(svg)
        self.words = [each.text for each in self.root.iterfind(".//{*}text")]

    def steps(self, kind):
        """The label, the top and the bottom of each, in program order."""
        found = [(step[2].text, step[1]) for step in self.root.iterfind("{*}g") if kind in step.get("class").split()]
        return [(text, float(box.get("y")), float(box.get("y")) + float(box.get("height"))) for text, box in found]

    def paths(self, kind):
        return self.root.findall(f"{{*}}path[@class='{kind}']")


def copies(core, x, pieces, buffers=2):
    queue = core.queue(Pipe.MTE2, Pipe.MTE3, 8, F32, buffers)
    for start in range(8 * core.index, 8 * pieces, 8 * core.block_dim):
        core.copy(piece := queue.alloc(), x[start : start + 8])
        queue.enque(piece)
        core.copy(x[start : start + 8], queue.deque())
        queue.free(piece)


@pytest.mark.parametrize(("buffers", "pipelined", "overlaps"), [(2, True, True), (1, True, False), (2, False, False)])
def test_a_step_lies_below_all_that_it_waits_for_and_no_lower(buffers, pipelined, overlaps):
    picture = Picture(traced(copies, 4, buffers, pipelined=pipelined).svg())
    loads, stores = picture.steps("operation")[::2], picture.steps("operation")[1::2]
    assert len(loads) == len(stores) == 4
    assert all(load[2] < store[1] for load, store in zip(loads, stores, strict=True))
    assert all(store[2] < load[1] for store, load in zip(stores, loads[buffers:], strict=False))
    assert (loads[1][1] < stores[0][2]) == overlaps
    assert len(picture.paths("flag")) == len(picture.steps("wait")) == 4 + 4 - buffers
    assert not picture.steps("blamed") and not picture.paths("conflict")
    assert [word for word in picture.words if ": copies" in word] == ["MTE2: copies in", "MTE3: copies out"]


def test_a_long_kernel_shows_its_start_and_says_so():
    recorded = traced(copies, 100, block_dim=2)
    picture = Picture(recorded.svg(1, limit=10))
    assert len(picture.steps("operation")) == 10
    assert picture.words[0] == "copies, core 1 of 2" and "operations 100  ·  drawn 10;" in picture.words[1]
    assert recorded._repr_svg_() == recorded.svg(0)


def test_both_accesses_of_a_hazard_are_marked_however_far_apart():
    def kernel(core, x):
        buffer, other = core.alloc(8, F32), core.alloc(8, F32)
        core.copy(buffer, x[:8])
        for _ in range(100):
            core.fill(other, 0)
        if core.index == 1:
            core.move(other, buffer)

    recorded = traced(kernel, block_dim=3)
    picture = Picture(recorded.svg())
    assert picture.words[0] == "kernel, core 1 of 3" and picture.words[2].startswith("hazard: bytes [0, 32)")
    assert [text.partition(",")[0] for text, *_ in picture.steps("blamed")] == ["copy", "move"]
    assert (len(picture.paths("conflict")), len(picture.steps("operation"))) == (1, 24)
    assert not Picture(recorded.svg(0)).steps("blamed")
    assert not Picture(recorded.svg(2)).steps("operation")  # It never started.


def races(core, x):
    core.fill(buffer := core.alloc(8, F32), 0)
    core.barrier()
    core.copy(x[:8], buffer)


@pytest.mark.parametrize(
    ("kernel", "blamed"),
    [
        (lambda core, x: core.wait_flag(Pipe.V, Pipe.S, 3), ["wait_flag event 3"]),
        (lambda core, x: core.set_flag(Pipe.V, Pipe.S), ["set_flag event 0"]),
        (lambda core, x: [core.set_flag(Pipe.V, Pipe.S) for _ in range(2)], ["set_flag event 0"] * 2),
        (lambda core, x: core.queue(Pipe.V, Pipe.S, 8, F32).deque(), ["deque"]),
        (lambda core, x: core.index or core.sync_all(), ["sync_all"]),
        (races, ["copy"]),
    ],
)
def test_other_reports_mark_their_steps(kernel, blamed):
    picture = Picture(traced(kernel, block_dim=2).svg())
    assert [text.partition(",")[0] for text, *_ in picture.steps("blamed")] == blamed


def test_names_and_source_stay_text():
    def kernel(core, x):
        core.barrier()  # </title><script>alert("&")</script>

    kernel.__name__ = "<script>\0\ud800&"
    picture = Picture(traced(kernel).svg().encode())
    assert picture.root.find(".//{*}script") is None
    assert picture.words[0].startswith("<script>  &")
    assert picture.root.find(".//{*}title").text.endswith('</title><script>alert("&")</script>')


def test_an_op_is_traced_too(npu):
    x = torch.ones(3, 3).to(npu)
    with trace() as recorded:
        pb.mm(x, x)
    pb.tile(x, 2)
    picture = Picture(recorded.svg())
    assert picture.words[0] == "MatMul, core 0 of 1" and "L0A#0, L0B#0 → L0C#0" in picture.words


def test_a_picture_that_cannot_be_drawn_says_why():
    with trace() as empty:
        pass
    for draw, message in (
        (empty.svg, "no kernel was launched"),
        (lambda: traced(copies, 1).svg(1), "from 0 to 0"),
        (lambda: traced(copies, 1).svg("0"), "must be ints"),
        (lambda: traced(copies, 1).svg(limit=1), "at least 2"),
    ):
        with pytest.raises(pb.PyboostError, match=message):
            draw()
