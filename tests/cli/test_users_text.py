"""What users wrote reaches a terminal as text, and a message repeats only a little of it."""

import contextlib
import io
import json
import re
import time

import pytest
import torch

import pyboost as pb

CONTROLS = "\x1b[2J\x1b]0;title\x07\x9b1m\x08\u202e"
SPELT_OUT = r"\x1b[2J\x1b]0;title\x07\x9b1m\x08\u202e"
OP = "probe: {{args: {{x: {{{x}}}}}, returns: {{y: {{dtype: tensor}}}}, {rest}}}"

pytestmark = pytest.mark.usefixtures("restored_registry")


def assert_is_text(output):
    assert SPELT_OUT in output and all(line.isprintable() for line in output.split("\n")), ascii(output)


def test_an_ops_docs_and_path(cli, tmp_path):
    text = json.dumps(CONTROLS)
    (path := tmp_path / f"{CONTROLS}.yaml").write_text(OP.format(x="dtype: tensor", rest=f"doc: {text}"))
    pb.load_ops(path)
    assert_is_text(out := cli("ops Probe").out)
    assert out.count(SPELT_OUT) == 2
    assert json.loads(cli("ops Probe --json").out)["doc"] == CONTROLS


@pytest.mark.parametrize(
    "line",
    [
        *("{}", "ops {}", "ops Pad {}", "devices {}", "check {}", "check npusim --op {}", "new-device {}"),
        *("new-device fine --dir {}", "run --device npusim {}", "explain tile --shape {} --multiples 1"),
    ],
)
def test_every_command(cli, line):
    done = cli(line.format(CONTROLS))
    assert_is_text(done.out + done.err)
    if "--dir" not in line:
        assert len(cli(line.format("k" * 5000)).err) < 1000


def test_letters_that_the_terminal_lacks_are_spelt_out(cli, tmp_path):
    (path := tmp_path / "ops.yaml").write_text(OP.format(x="dtype: tensor", rest="doc: caf\xe9"), encoding="utf-8")
    pb.load_ops(path)
    with contextlib.redirect_stdout(io.TextIOWrapper(written := io.BytesIO(), "ascii")):
        assert cli("ops Probe").status == 0
        assert rb"caf\xe9" in written.getvalue()


def test_what_a_kernel_says(npu):
    @pb.register("aten::sinh", "npusim")
    def sinh(op, x):
        raise pb.Unsupported(CONTROLS)

    x = torch.ones(1, device=npu)
    with pb.fallback_policy("error"), pytest.raises(pb.PyboostError) as refusal:
        x.sinh()
    with pb.fallback_policy("warn"), pytest.warns(UserWarning) as caught:
        x.sinh()
    assert_is_text(str(refusal.value))
    assert_is_text(str(caught[0].message))


@pytest.mark.parametrize("value", ["k" * 800_000, "k " * 400_000, CONTROLS], ids=["a word", "words", "controls"])
@pytest.mark.parametrize(
    ("x", "rest"),
    [
        ("dtype: tensor", "? @ : 1"),
        ("dtype: tensor", "view: @"),
        ("dtype: tensor", "class: {name: @}"),
        ("dtype: tensor", "args_signature: {rw_write: @}"),
        ("dtype: tensor", "args_signature: {dtype_group: @}"),
        ("dtype: tensor", "aten: @"),
        ("dtype: @", ""),
        ("dtype: int, type_cast: @", ""),
        ("dtype: int, arg_handler: @", ""),
    ],
)
def test_the_errors_of_an_op_file(tmp_path, x, rest, value):
    (path := tmp_path / "ops.yaml").write_text(OP.format(x=x, rest=rest).replace("@", json.dumps(value)))
    with pytest.raises(pb.PyboostError) as refusal:
        pb.load_ops(path)
    assert len(str(refusal.value)) < 1000 and str(refusal.value).isprintable()


@pytest.mark.parametrize("value", ["k" * 800_000, "k " * 400_000], ids=["a word", "words"])
@pytest.mark.parametrize(
    "call",
    [
        *(pb.OpRunner, pb.load_ops, pb.enable_device),
        lambda text: pb.fallback_policy(text).__enter__(),
        lambda text: pb.empty(1, dtype=text),
        lambda text: pb.empty(1, device=text),
        lambda text: pb.div(torch.ones(1), 2, text),
        lambda text: pb.OpRunner("TransData")(torch.ones(1), text, "ND"),
    ],
)
def test_the_errors_of_a_call(call, value):
    with pytest.raises(pb.PyboostError) as refusal:
        call(value)
    assert len(str(refusal.value)) < 1000


@pytest.mark.parametrize(("count", "extent"), [(5000, 1), (20_000, 2**62), (1000, 2**62)])
@pytest.mark.parametrize(
    "call",
    [
        pb.tile,
        lambda x, extents: pb.pad(x.view([1] * len(extents)), [(extent, 0) for extent in extents]),
        lambda x, extents: pb.reshape(x, [2, *extents]),
        lambda x, extents: pb.new_ones(x, [2**62, 2**62, *extents]),
        lambda x, n: pb.OpRunner("BatchToSpaceND")(x.view(1, *[1] * len(n)), n, [(0, 0)] * len(n)),
    ],
)
def test_very_many_axes_are_refused_quickly_and_briefly(call, count, extent, device):
    start = time.thread_time()
    with pytest.raises(pb.PyboostError) as refusal:
        call(torch.ones(1, device=device), [extent] * count)
    assert time.thread_time() - start < 1.5
    assert len(str(refusal.value)) < 1500 and not re.search("digits", str(refusal.value))
