"""`pyboost explain`."""

import argparse
import json
import shlex
from xml.etree import ElementTree

import pytest
import torch
from npusim.support import ROOT, call, cann_rows

import pyboost as pb
from pyboost.cli import explain as command
from pyboost.cli.explain_svg import MAX_PIECES, WIDTH

SCATTER = "pad --shape 4,45,42,21 --dtype bool --paddings 24,14 6,17 6,7 15,17"


@pytest.fixture
def explain(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)

    def explain(line):
        assert command.run(parser.parse_args(shlex.split(line))) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed

    return explain


def boxes(path, kind):
    return ElementTree.parse(path).findall(f".//{{*}}rect[@class='{kind}']")


def test_the_docs_show_todays_output_and_picture(explain, tmp_path):
    printed = explain(f"{SCATTER} --svg {tmp_path}/plan.svg")
    page = (ROOT / "docs" / "npusim-plans.md").read_text()
    assert SCATTER in page
    assert "\n".join(line.rstrip() for line in printed.splitlines()) in page
    assert (tmp_path / "plan.svg").read_text() == (ROOT / "docs" / "images" / "npusim-pad.svg").read_text()


def test_it_predicts_what_the_profile_records(explain, npu):
    facts = explain("tile --shape 30,70 --dtype int16 --multiples 3,5 --json")
    result, event = call("tile", torch.ones(30, 70, dtype=torch.int16).to(npu), (3, 5))
    assert facts["output_shape"] == list(result.shape)
    assert facts["bytes_read"] + facts["bytes_written"] == event.details["dma_bytes"]
    assert (facts["tiling_key"], facts["ub_bytes"]) == (event.tiling_key, event.details["peak_ub"])


@pytest.mark.parametrize("op", ["pad", "tile"])
def test_every_key_is_explained_and_drawn(op, explain, tmp_path):
    for (shape, dtype, amounts, chip), (key, block_dim, _) in {row[1][0]: row for row in cann_rows(op)}.values():
        flag = "--paddings" if op == "pad" else "--multiples"
        line = f"{op} --shape '{shape}' --dtype {dtype} {flag} '{amounts}' --cores {chip.core_num}"
        line += f" --ub-size {chip.ub_size}"
        assert f" {key} " in explain(line)
        facts = explain(f"{line} --json" + f" --svg {tmp_path}/plan.svg" * (key != 10200))
        assert (facts["tiling_key"], facts["block_dim"]) == (key, block_dim)
        if key != 10200:
            pieces, loads = boxes(tmp_path / "plan.svg", "piece"), boxes(tmp_path / "plan.svg", "load")
            assert min(facts["pieces"], 100) <= len(pieces) <= 2 * MAX_PIECES
            assert len(loads) == chip.core_num - facts["idle_cores"]
            assert all(float(box.get("x")) + float(box.get("width")) < WIDTH for box in pieces + loads)


def test_a_piece_has_the_colour_of_its_cores_bar(explain, tmp_path):
    explain(f"{SCATTER} --svg {tmp_path}/plan.svg")
    colours = [bar.get("fill") for bar in boxes(tmp_path / "plan.svg", "load")]
    assert len(set(colours)) == 56
    assert [box.get("fill") for box in boxes(tmp_path / "plan.svg", "piece")] == [
        colour for colour in colours for _ in range(3)
    ]


def test_pipes_draws_what_one_core_does(explain, tmp_path):
    line = f"pad --shape 700,33 --paddings 1,0 9,8 --cores 2 --ub-size 65536 --pipes {tmp_path}/pipes.svg"
    facts = explain(f"{line} --pipes-of 1 --json")
    picture = ElementTree.parse(tmp_path / "pipes.svg")
    calls = [step[2].text.partition(",")[0] for step in picture.findall(".//{*}g[@class='operation']")]
    # The second core has two pieces. Its first row's padding and its last row go out by themselves.
    assert (facts["tiling_key"], facts["pieces"]) == (30021, 5)
    assert calls == ["fill", "copy", "fill", "copy", "copy"] * 2
    assert picture.find(".//{*}text").text == "Pad, core 1 of 2"


@pytest.mark.parametrize(
    "line",
    [
        "pad --shape 30,50 --paddings -1,2 3,-4 --json",
        "pad --shape 30x50 --paddings '(-1, 2) (3, -4)' --json",
        "--json pad --shape 30 50 --paddings '[[-1, 2], [3, -4]]'",
        "pad --shape '(30, 50)' --paddings='-1,2;3,-4' --dtype torch.half --json",
    ],
)
def test_shapes_and_paddings_may_be_written_in_the_usual_ways(line, explain):
    assert explain(line)["output_shape"] == [31, 49]


@pytest.mark.parametrize(
    ("line", "unit"),
    [
        ("pad --shape 3 --paddings 1 1 --dtype complex64", "aicpu"),
        ("tile --shape '' --multiples 2 --dtype float64", "aicpu"),
        ("tile --shape 3 --multiples 2 --dtype float8_e4m3fnuz", "fallback"),
        ("tile --shape 3 --multiples 2,1,1,1,1,1,1,1,1", "fallback"),
        (f"pad --shape {'1 ' * 9} --paddings {'0,1 ' * 9}", "fallback"),
        ("tile --shape 3 --multiples 0", "none"),
    ],
)
def test_a_call_that_is_not_tiled_says_why(line, unit, explain):
    facts = explain(f"{line} --json")
    assert (facts["unit"], facts["tiling_key"]) == (unit, None)
    assert facts["note"] and facts["note"] in explain(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pad --shape 3,four --paddings 1,1", "--shape must be integers"),
        ("pad --shape -1 --paddings 1,1", "no negative extent"),
        ("pad --shape 3,4 --paddings 1,2,3,4", "flat list"),
        ("pad --shape 3,4 --paddings 1,2", "Pad: paddings has 1 pair"),
        ("pad --shape 3 --paddings -4,0", "crops more than"),
        ("pad --shape 3 --paddings 1,1 --dtype flot32", "did you mean 'float32'"),
        ("tile --shape 3 --multiples -2", "Tile: "),
        ("tile --shape 3 --multiples 2 --cores 0", "core_num"),
        ("tile --shape 3 --multiples 2 --ub-size 100", "ub_size"),
        ("tile --shape 3 --multiples 0 --svg {tmp}/plan.svg", "no pieces to draw"),
        ("tile --shape 3 --multiples 2 --svg {tmp}/missing/plan.svg", "cannot write"),
        ("tile --shape 3 --multiples 2 --svg {tmp}/plan.svg --pipes {tmp}/missing/pipes.svg", "cannot write"),
        ("tile --shape 3 --multiples 2 --svg {tmp}/same.svg --pipes {tmp}/same.svg", "both name"),
        ("tile --shape 3 --multiples 2 --svg {tmp}/plan.svg --pipes {tmp}/pipes.svg --pipes-of 1", "from 0 to 0"),
        ("tile --shape 3 --multiples 2 --pipes-of 0", "needs --pipes"),
        ("tile --shape 3 --multiples 2 --dtype float64 --pipes {tmp}/pipes.svg", "no pieces to draw"),
        ("tile --shape 3 --multiples 1000000000 --pipes {tmp}/pipes.svg", "1 GiB at most"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(line, message, explain, tmp_path):
    with pytest.raises(pb.PyboostError, match=message):
        explain(line.format(tmp=tmp_path))
    assert not list(tmp_path.iterdir())
