import json
from pathlib import Path

import pytest
from processes import run_source


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize(
    ("name", "says"),
    [
        *((name, "identifier") for name in ("my-dev", "3d", "''", "../up", "class", "'a b'")),
        *((name, "letters and underscores") for name in ("gpu2", "MyDev", "_private", "résumé")),
        *((name, "already uses") for name in ("cpu", "cuda", "opencl", "npu", "float")),
        *((name, "is taken") for name in ("npusim", "dispatcher")),
    ],
)
def test_a_bad_name_is_refused(cli, name, says):
    done = cli(f"new-device {name}")
    assert done.status == 2 and says in done.err and done.err.count("\n") == 1
    assert not files_under(".")


@pytest.mark.parametrize("obstacle", ["README.md", "tests"])
def test_it_writes_all_or_nothing(cli, obstacle):
    Path("mydev").mkdir()
    Path("mydev", obstacle).write_text("mine")
    before = files_under(".")
    done = cli("new-device mydev")
    assert done.status == 2 and obstacle in done.err
    assert files_under(".") == before


def test_a_dangling_link_is_not_written_through(cli):
    Path("mydev").mkdir()
    Path("mydev/train.py").symlink_to("../elsewhere.py")
    assert cli("new-device mydev").status == 2
    assert not Path("elsewhere.py").exists()


def test_the_scaffold_is_short_and_works(shell):
    assert shell("pyboost new-device my_chip_ --dir deep/er").status == 0
    assert len((shell.folder / "deep/er/pyboost_my_chip_.py").read_text().splitlines()) <= 60
    done = shell("pytest -q deep/er")
    assert done.status == 0 and "3 passed" in done.out, done

    shell.install("deep/er")
    report = json.loads(shell("pyboost check my_chip_ --strict --json").out)
    assert report["ok"] and [result["name"] for result in report["results"]] == ["memory", "Mul"]
    assert report["results"][1]["dtypes"] == ["float32", "int64"]
    assert "is taken" in shell("pyboost new-device my_chip_").err


@pytest.mark.parametrize(
    ("line", "status", "imports_torch"),
    [
        ("--help", 0, False),
        ("new-device mydev --dir {}", 0, False),
        ("new-device 3d", 2, False),
        ("new-device relu", 2, True),
    ],
)
def test_help_and_a_new_device_need_no_torch(tmp_path, line, status, imports_torch):
    run_source(f"""
        import sys, cli_pyboost
        sys.argv[1:] = {line.format(tmp_path).split()}
        try:
            status = cli_pyboost.main()
        except SystemExit as stop:
            status = stop.code
        assert (status, "torch" in sys.modules) == ({status}, {imports_torch})
    """)
