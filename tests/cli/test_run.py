import json
import textwrap
from pathlib import Path

import pytest
import torch
from processes import python

import pyboost as pb

SCRIPT = """
import torch
x = torch.ones(4).to("npusim")
for _ in range(3):
    (x * x).erfinv()
"""


def script(source):
    Path("job").mkdir()
    Path("job/main.py").write_text(textwrap.dedent(source))
    return "job/main.py"


def test_it_prints_the_table_that_a_profile_does(cli):
    done = cli(f"run --device npusim {script(SCRIPT)}")
    with pb.profile() as profile:
        exec(SCRIPT)

    def without_times(table):
        return [words[:4] + words[5:] for words in map(str.split, table.splitlines())]

    assert done.status == 0
    assert without_times(done.out.strip())[:3] == without_times(str(profile))
    assert done.out.endswith("3 of 6 calls on npusim fell back. The slowest is aten::erfinv.\n")


def test_json_is_all_that_reaches_standard_output(cli):
    noisy = SCRIPT + "import os; print('from Python'); os.write(1, b'from C')"
    done = cli(f"run --device npusim --json {script(noisy)}")
    rows = json.loads(done.out)["ops"]
    assert [(row["op"], row["route"], row["calls"]) for row in rows] == [
        ("aten::erfinv", "fallback", 3),
        ("Mul", "kernel", 3),
    ]
    assert "from Python" in done.err and "from C" in done.err


def test_the_script_runs_as_under_python(cli):
    name = script("import sys, neighbour_of_job; print(__name__, sys.argv, sys.modules['__main__'].__file__)")
    Path("job/neighbour_of_job.py").touch()
    done = cli(f"run --device npusim {name} --json -h -- 'a b'")
    assert done.out.startswith(f"__main__ {[name, '--json', '-h', '--', 'a b']} {Path(name).absolute()}\n")
    assert "No op ran on npusim" in done.out


def test_what_outlasts_the_script_still_finds_its_classes_modules_and_arguments(tmp_path):
    (tmp_path / "neighbour_of_job.py").touch()
    (tmp_path / "main.py").write_text(
        textwrap.dedent("""
        import atexit, pickle, sys

        class Checkpoint:
            pass

        @atexit.register
        def save():
            import neighbour_of_job
            print(type(pickle.loads(pickle.dumps(Checkpoint()))).__name__, sys.argv[1:])
        """)
    )
    plain = python(tmp_path / "main.py", "a")
    assert plain == "Checkpoint ['a']\n"
    assert python("-m", "pyboost", "run", "--device", "npusim", tmp_path / "main.py", "a").endswith(plain)


@pytest.mark.parametrize(
    ("ending", "status", "says"),
    [
        ("raise SystemExit", 0, ""),
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('no data')", 1, "no data\n"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt\n"),
        ("raise BrokenPipeError", 1, "BrokenPipeError\n"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import pyboost; pyboost.tile(x, (-1,))", 1, 'job/main.py", line 6'),
    ],
)
def test_it_ends_as_the_script_does_and_still_reports(cli, ending, status, says):
    done = cli(f"run --device npusim {script(SCRIPT + ending)}")
    assert done.status == status and says in done.err and "run.py" not in done.err
    assert "aten::erfinv" in done.out


def test_a_syntax_error_is_pythons(cli):
    done = cli(f"run --device npusim {script('def')}")
    assert done.status == 1 and "SyntaxError" in done.err and "run.py" not in done.err


@pytest.mark.parametrize("handler", ["raise", "pass", "raise SystemExit(0)", "raise ValueError"])
def test_shadow_mode_fails_the_run_whatever_the_script_catches(cli, plant, handler):
    plant("Mul", lambda x, y: x + y)
    name = script(f"""
        import torch
        x = torch.ones(4).to("npusim")
        try:
            x * x
        except Exception:
            {handler}
        """)
    before = set(Path().rglob("*"))
    done = cli(f"run --device npusim --shadow --json {name}")
    report = json.loads(done.out)
    assert done.status == report["exit_status"] == 1
    assert report["shadow"]["mismatch"] in done.err and "at job/main.py:5: x * x" in done.err
    assert set(Path().rglob("*")) == before


def test_shadow_mode_counts_what_it_compared(cli):
    report = json.loads(cli(f"run --device npusim --shadow --json {script(SCRIPT)}").out)
    assert report["shadow"] == {"compared": {"Mul": 3}, "not_compared": {}, "mismatch": None}


@pytest.mark.sweep
def test_the_profiles_ranges_show_in_a_torch_trace():
    with torch.profiler.profile() as trace, pb.profile():
        exec(SCRIPT)
    assert {"pyboost::Mul", "pyboost::aten::erfinv"} <= {event.name for event in trace.events()}


def test_hugging_face_is_told_the_device_unless_the_user_has_told_it(cli, monkeypatch):
    monkeypatch.delenv("ACCELERATE_TORCH_DEVICE", raising=False)
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    path = script("import os; print(os.environ['ACCELERATE_TORCH_DEVICE'], os.environ['USE_HUB_KERNELS'])")
    assert cli(f"run --device npusim {path}").out.startswith("npusim YES\n")
