"""`pyboost build` and the cache. Most tests use a stand-in compiler, which copies the core that is in use."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cores import needs_core
from processes import ROOT, python, run_source

from pyboost.cli import main
from pyboost.dispatcher.compiled import cache, load
from pyboost.dispatcher.compiled.build import build
from pyboost.dispatcher.torch_private import CAN_REPOINT


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYBOOST_CORE", raising=False)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets CXX to a script that runs these commands with its output's path in $out. Returns the log of its runs."""

    def compiler(commands):
        script, log = tmp_path / "compiler", tmp_path / "runs"
        script.write_text(f'#!/bin/sh\nfor out; do :; done\necho "$out" >>{log}\n{commands}\n')
        script.chmod(0o755)
        monkeypatch.setenv("CXX", str(script))
        return log

    return compiler


def copy_the_core():
    return f'cp {load.core.__file__} "$out"'


def cached():
    return sorted(path.suffix for path in cache.folder().iterdir())


def test_each_reason_to_run_in_python_is_told(monkeypatch):
    assert load._load() == (None, "the compiled one has not been built; run `pyboost build`")
    cache.folder().mkdir(parents=True)
    (cache.folder() / "core-0123.so").touch()
    assert "built for another torch, Python or pyboost" in load._load()[1]
    cache.library().write_text("not a library")
    assert "cannot be loaded" in load._load()[1]
    monkeypatch.setenv("PYBOOST_CORE", "python")
    assert load._load() == (None, "PYBOOST_CORE=python is set")


def test_devices_says_which_core_is_in_use(capfd):
    main(["devices", "cpu"])
    assert f"core: {'Python, since' if load.core is None else 'compiled'}" in capfd.readouterr().out


def test_the_key_follows_torch_and_the_sources_but_not_their_place(tmp_path, monkeypatch):
    first = cache.library()
    for source in cache.sources():
        (copy := tmp_path / source.relative_to(cache.ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    monkeypatch.setattr(cache, "ROOT", tmp_path)
    assert cache.library() == first
    (tmp_path / "customize/cpu/rows.h").write_text("// changed")
    second = cache.library()
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert len({first, second, cache.library()}) == 3


def test_the_key_covers_every_source():
    folders = ("customize", "devices", "dispatcher")
    found = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".cpp", ".h")]
    assert {path.resolve() for path in cache.sources()} == {path.resolve() for path in found}


@pytest.mark.parametrize(
    ("commands", "message"),
    [(None, "compiler named 'nothing++'"), ("exit 3", "failed with status 3"), ('echo >"$out"', "does not load")],
)
def test_a_failed_build_says_why_and_leaves_no_core(compiler, monkeypatch, capfd, commands, message):
    compiler(commands) if commands else monkeypatch.setenv("CXX", "nothing++")
    assert main(["build"]) == 2 and message in capfd.readouterr().err
    assert not list(cache.folder().glob("*.so")) and not list(cache.folder().glob("*partial*"))


def test_a_compiler_that_is_no_command(monkeypatch, capfd):
    monkeypatch.setenv("CXX", "g++ '-O2")
    assert main(["build"]) == 2 and "CXX is not a command" in capfd.readouterr().err


def test_a_cache_that_cannot_be_written(compiler, tmp_path, capfd):
    compiler("true")
    (tmp_path / "cache").touch()
    assert main(["build"]) == 2 and "XDG_CACHE_HOME" in capfd.readouterr().err


@needs_core
def test_builds_at_the_same_time_compile_once_and_replace_a_broken_core(compiler, capfd):
    log = compiler(f"sleep 0.05; {copy_the_core()}")
    cache.folder().mkdir(parents=True)
    cache.library().write_text("not a library")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: build(), range(4)))
    assert log.read_text().count("core.so") == 1 and cached() == [".lock", ".so"]
    assert main(["build"]) == 0 and "up to date" in capfd.readouterr().out


@needs_core
@pytest.mark.sweep
def test_a_killed_build_harms_neither_an_import_nor_the_next_build(compiler):
    log = compiler('echo half >"$out"; sleep 60')
    with subprocess.Popen([sys.executable, "-m", "pyboost", "build"], start_new_session=True) as killed:
        try:
            while not log.exists():
                assert killed.poll() is None
                time.sleep(0.05)
            killed.kill()  # Its compilers go on.
            run_source("import pyboost.dispatcher.compiled.load as load; assert 'not been built' in load.status()")
            assert "core.so" not in log.read_text()
            compiler(copy_the_core())
            assert "Built in" in python("-m", "pyboost", "build")
        finally:
            os.killpg(killed.pid, signal.SIGKILL)
    assert cached() == [".lock", ".so"] and "core: compiled" in python("-m", "pyboost", "devices", "cpu")


@needs_core
@pytest.mark.sweep
@pytest.mark.timeout(1200)
def test_under_the_address_and_undefined_behaviour_sanitizers(compiler):
    # The compiler itself runs without them. -O1 comes last, since it takes half the time to compile.
    flags = "-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -O1"
    compiler(f'unset LD_PRELOAD; exec c++ "$@" {flags}')
    names = ("libasan.so", "libstdc++.so")  # The first must find the second's exceptions as it starts.
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    options = {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
    python("-m", "pyboost", "build", timeout=600, **options)
    assert b"__asan_report" in cache.library().read_bytes()
    files = [f"tests/compiled/test_{name}.py" for name in ("kernels", "entries", "guards", "fallback")]
    report = python("-m", "pytest", "-q", "--capture=sys", *files[: 4 if CAN_REPOINT else 3], timeout=600, **options)
    assert "skipped" not in report


@needs_core
def test_the_commands_of_the_docs(compiler, capfd):
    compiler(copy_the_core())
    commands = re.findall(r"^pyboost ([a-z ]+?) +#", (ROOT / "docs/core.md").read_text(), re.MULTILINE)
    assert [main(command.split()) for command in commands] == [0, 0]
    assert re.search("Built in.*core: compiled", capfd.readouterr().out, re.DOTALL)
