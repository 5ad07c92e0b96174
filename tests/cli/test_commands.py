"""The command itself, its listings, and what it says to mistakes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pyboost.dispatcher.call.op import OPS


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("chek npusim", "did you mean 'check'?"),
        ("--frob", "unrecognized arguments: --frob"),
        ("check npusin", "did you mean 'npusim'?"),
        ("check cpu", "what devices are checked against"),
        ("check", "required: NAME"),
        ("check npusim --op Padd", "did you mean 'Pad'"),
        ("check npusim --op SiLU", "npusim has no kernel for SiLU"),
        ("check npusim --jsn", "unrecognized arguments: --jsn"),
        ("ops mul", "did you mean 'Mul'"),
        ("ops aten::adddmm", "did you mean 'aten::addmm'"),
        ("ops ''", "there is no op named ''"),
        ("devices npusin", "did you mean 'npusim'?"),
        (f"run --shadow {__file__}", "--shadow needs --device"),
        ("run absent.py", "cannot read the script 'absent.py'"),
        ("run --device npusim", "give a script"),
        ("run --device npusim absent.py", "cannot read the script 'absent.py'"),
        ("run --device npusim .", "cannot read the script '.'"),
        (f"run --device npusin {__file__}", "did you mean 'npusim'?"),
        ("explain pud", "invalid choice: 'pud'"),
        ("explain pad --shape 2,3", "required: --paddings"),
        ("explain pad --shape 2,3 --paddings 1,1 1,1 1,1", "paddings has 3 pairs"),
    ],
)
def test_a_mistake_gets_one_line(cli, line, says):
    done = cli(line)
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("pyboost: ") and done.err.count("\n") == 1
    assert says in done.err


def test_without_a_command_it_lists_them(cli):
    done = cli("")
    assert done.status == 2
    assert not done.out and all(
        name in done.err for name in ("ops", "devices", "new-device", "run", "check", "explain")
    )


def test_explain_is_mounted(cli):
    assert json.loads(cli("explain tile --shape 2,3 --multiples 2,2 --json").out)["output_shape"] == [4, 6]


def test_ops_lists_every_op_with_its_routes(cli):
    listed = {op["name"]: op["devices"] for op in json.loads(cli("ops --json").out)}
    assert listed.keys() >= OPS.keys()
    routes = {name: (listed[name]["cpu"], listed[name]["npusim"]) for name in listed}
    assert routes["Pad"] == ("kernel", "kernel")
    assert routes["SiLU"] == ("kernel", "fallback")
    assert routes["Reshape"] == ("portable", "portable")
    assert routes["NPUGetFloatStatusV2"] == ("none", "kernel")
    table = [line.split() for line in cli("ops").out.splitlines()]
    assert table[1:] == [[name, *devices.values()] for name, devices in listed.items()]


def test_one_op_shows_its_signature_and_rows(cli):
    out = cli("ops MatMul").out
    rows = [str(row) for kernel in OPS["MatMul"].kernels["npusim"] for row in kernel.rows]
    assert out.startswith(str(OPS["MatMul"].schema))
    assert rows and all(row in out for row in rows)
    kernels = json.loads(cli("ops MatMul --json").out)["kernels"]
    assert [kernel["rows"] for kernel in kernels if kernel["device"] == "npusim"] == [rows]


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("aten::mul", "kernel"),
        ("aten::mul_.Tensor", "derived"),
        ("aten::erfinv", "fallback"),
        ("aten::view", "portable"),
    ],
)
def test_an_aten_op_shows_its_route(cli, name, route):
    assert json.loads(cli(f"ops {name} --json").out)["devices"]["npusim"] == route


def test_devices_lists_what_each_implements(cli):
    devices = {device["name"]: device for device in json.loads(cli("devices --json").out)}
    assert {"Mul", "Pad", "Tile"} <= set(devices["npusim"]["kernels"])
    assert "SiLU" in set(devices["cpu"]["kernels"]) - set(devices["npusim"]["kernels"])
    assert "Pad, " in cli("devices npusim").out


def test_a_broken_plugin_is_named_and_harms_no_other(shell):
    (shell.site / "shaky.py").write_text("print('starting')\nraise OSError('no driver\\nat all')")
    shell.declare("shaky", "shaky", "shaky:Shaky")
    devices = {device["name"]: device for device in json.loads(shell("pyboost devices --json").out)}
    assert "OSError: no driver" in devices["shaky"]["error"]
    assert "Pad" in devices["npusim"]["kernels"]
    done = shell("pyboost ops Pad")
    assert done.status == 0 and "on npusim" in done.out and "warning" in done.err
    done = shell("pyboost check shaky")
    assert done.status == 2 and done.err.endswith("failed to import: OSError: no driver at all\n")


@pytest.mark.sweep
def test_the_installed_command_survives_a_closed_pipe():
    command = [Path(sys.executable).with_name("pyboost"), "ops"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_devices_lists_the_primitives_that_one_lacks(cli, plant):
    plant("PrimExp", lambda x: x.exp())
    assert "npusim lacks 35 of the 36 primitives: PrimExpm1, PrimLog," in cli("devices npusim").out
