"""`make demo` in a new checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from processes import ROOT


def make(*args, cwd=ROOT):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "TORCH"))}
    return subprocess.run(["make", *args], cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_size_of_torch_is_told_before_anything_is_installed(tmp_path):
    done = make("--silent", "demo", f"VENV={tmp_path / 'venv'}", "PYTHON=false")  # It stops at its first real step.
    assert done.returncode and all(words in done.stdout for words in ("several GB", "TORCH=cpu", "TORCH=installed"))


def test_the_cpu_build_is_installed_before_pyboost_can_ask_for_another(tmp_path):
    steps = make("--dry-run", "demo", f"VENV={tmp_path / 'venv'}", "TORCH=cpu").stdout.splitlines()
    first, second = (step for step in steps if "pip install" in step)
    assert "torch==" in first and first.endswith("/whl/cpu") and second.endswith("--editable .")


def test_setup_goes_on_with_a_note_if_the_core_cannot_be_built(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pyboost").symlink_to(shutil.which("false"))
    done = make("setup", f"VENV={tmp_path}", *(f"--old-file={tmp_path}/{stamp}" for stamp in (".installed", ".ready")))
    assert done.returncode == 0 and "without the compiled core" in done.stdout


def test_a_torch_that_cannot_be_had_is_refused(tmp_path):
    venv = tmp_path / "venv"
    assert "must be pypi, cpu or installed" in make("demo", f"VENV={venv}", "TORCH=gpu").stderr
    assert "has no torch" in make("demo", f"VENV={venv}", "TORCH=installed", f"PYTHON={sys.executable} -IS").stderr
    assert not venv.exists()


@pytest.mark.sweep
def test_the_demo_runs_on_an_installed_torch_in_a_checkout_without_symlinks(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info"))
    for link in filter(os.path.islink, (checkout / "pyboost").iterdir()):
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)  # as git does with core.symlinks=false

    done = make("demo", "TORCH=installed", f"PYTHON={sys.executable}", cwd=checkout)
    assert done.stdout.count("matches numpy") == 2, done.stdout + done.stderr
    assert ("core: compiled" in done.stdout) == bool(shutil.which("c++"))
    assert not list(checkout.glob(".venv/lib/*/site-packages/torch*"))
    where = "import pyboost as pb; print(pb.OpRunner('Mul').schema.file)"
    found = subprocess.check_output([checkout / ".venv/bin/python", "-c", where], cwd=tmp_path, text=True)
    assert found.strip() == str(checkout / "ops_yaml" / "mul.yaml")
