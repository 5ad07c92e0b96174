"""`pyboost build` and the cache. Most tests use a stand-in compiler, which copies the core that is in use."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cores import needs_core
from processes import ROOT, python, run_source

from pyboost.cli import main
from pyboost.dispatcher.compiled import cache, load
from pyboost.dispatcher.compiled.build import build, build_and_load
from pyboost.dispatcher.torch_private import CAN_REPOINT


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYBOOST_CORE", raising=False)
    monkeypatch.delenv("CXX", raising=False)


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


CORE = load.core and load.core.__file__  # Loading a copy changes the attribute.


def copy_the_core():
    return f'cp {CORE} "$out"'


def cached():
    return sorted(path.suffix for path in cache.folder().iterdir())


@pytest.fixture
def library(compiler):
    compiler(copy_the_core())
    return build()


@pytest.fixture
def first_run(monkeypatch, caplog):
    """Does what the first `enable_device` of a process does, and returns what it said."""

    def first_run():
        caplog.clear()
        for name, value in zip(("core", "reason"), load.from_cache(), strict=True):
            monkeypatch.setattr(load, name, value)
        if load.core is None:
            build_and_load()
        return caplog.messages

    return first_run


def test_each_reason_to_run_in_python_is_told(monkeypatch, first_run):
    assert "none has been built" in load.from_cache()[1]
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    assert not first_run() and "free-threaded" in load.status()
    monkeypatch.setenv("PYBOOST_CORE", "python")
    assert not first_run() and load.status() == "Python, since PYBOOST_CORE=python is set"
    assert not cache.folder().exists()


@needs_core
def test_the_first_run_builds_with_one_line_and_later_ones_say_nothing(compiler, first_run):
    compiler(copy_the_core())
    (line,) = first_run()
    assert "compiling the core" in line and load.core is not None
    assert not first_run() and load.core is not None


@needs_core
@pytest.mark.sweep
def test_ranks_that_start_together_build_once_and_run_on_the_core(compiler):
    log = compiler(f"sleep 1; {copy_the_core()}")
    source = """
        import torch, pyboost as pb
        from cores import calls
        x = torch.ones(2)
        assert "mul" in calls(lambda: pb.mul(x, x))
        y = x.to(pb.enable_device("npusim"))
        assert "mul" not in calls(lambda: pb.mul(x, x)) and (y + y).tolist() == [2, 2]
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_source, [source] * 3))
    assert log.read_text().count("core.so") == 1


@needs_core
def test_a_failed_build_is_told_once_and_tried_again_only_on_request(compiler, first_run, capfd):
    log = compiler("echo 'a.cpp:1:1: error: no room' >&2; echo more; exit 1")
    assert "status 1 (error: no room)" in first_run()[-1] and load.core is None
    runs = log.read_text()
    assert not first_run() and "the build failed" in load.status() and log.read_text() == runs
    assert main(["build"]) == 2 and "no room\nmore" in capfd.readouterr().err
    compiler(copy_the_core())  # Other tools deserve another try.
    assert first_run() and load.core is not None


def test_a_machine_with_no_compiler_is_told_once(monkeypatch, first_run):
    monkeypatch.setenv("PATH", "")
    (line,) = first_run()
    assert "install g++" in line and not first_run() and load.core is None


@needs_core
def test_the_core_follows_the_choice_of_compiler(library, monkeypatch):
    first = os.environ["CXX"]
    monkeypatch.setenv("CXX", f"{first} -O1")
    assert load.from_cache()[0] is None
    second = build()
    os.utime(library, (0, 0))
    monkeypatch.setenv("CXX", "nothing++")  # With none at hand, the latest serves.
    assert load.from_cache()[0].__file__ == str(second) != str(library)
    monkeypatch.setenv("CXX", first)
    os.utime(second, (1, 1))
    assert build() == library
    monkeypatch.delenv("CXX")
    assert load.from_cache()[0].__file__ == str(library)


@needs_core
@pytest.mark.parametrize("damage", [lambda b: b[:300_000], lambda b: b"", lambda b: b[:9000] + bytes(64) + b[9064:]])
def test_a_damaged_core_is_left_out_and_rebuilt(library, first_run, damage):
    whole = library.read_bytes()
    library.unlink()  # This process has it mapped.
    library.write_bytes(damage(whole))
    assert load.from_cache()[0] is None
    assert "is damaged" in first_run()[0] and load.core is not None and library.read_bytes() == whole


@needs_core
@pytest.mark.parametrize("mode", [0o777, 0o1777])
@pytest.mark.parametrize("depth", [0, 1])
def test_a_core_that_others_can_write_is_left_out_and_made_private(library, first_run, depth, mode):
    path = [library, library.parent][depth]
    path.chmod(mode)
    assert load.from_cache()[0] is None
    assert f"other users can write to {path}" in first_run()[0] and load.core is not None
    assert not path.stat().st_mode & 0o022


@needs_core
def test_a_folder_above_the_cache_may_be_shared_only_if_it_is_sticky(library, first_run):
    library.parents[1].chmod(0o1777)
    assert not first_run() and load.core is not None
    library.parents[1].chmod(0o777)
    assert "XDG_CACHE_HOME chooses" in first_run()[-1] and load.core is None


@needs_core
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_core_in_another_users_hands_is_left_out(library, depth):
    path = [library, *library.parents][depth]
    path.chmod(0o775)
    assert load.from_cache()[0] is not None  # The group is root's own.
    os.chown(path, 0, 4242)
    assert "other users can write" in load.from_cache()[1]
    path.chmod(0o755)
    os.chown(path, 4242, 0)
    assert "belongs to another user" in load.from_cache()[1]


@needs_core
def test_the_cache_is_private_whatever_the_umask(compiler):
    compiler(copy_the_core())
    before = os.umask(0)
    try:
        library = build()
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (library, *library.parents[:2])] == [0o755, 0o700, 0o700]


def test_a_relative_cache_is_ignored(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    assert cache.folder() == (Path.home() / ".cache/pyboost").resolve()


def test_devices_says_which_core_is_in_use(capfd):
    main(["devices", "cpu"])
    assert f"core: {'Python, since' if load.core is None else 'compiled'}" in capfd.readouterr().out


def test_the_key_follows_torch_and_the_sources_but_not_their_place(tmp_path, monkeypatch):
    first = cache.stem()
    for source in (*cache.sources(), *cache.declarations()):
        (copy := tmp_path / source.relative_to(cache.ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    monkeypatch.setattr(cache, "ROOT", tmp_path)
    assert cache.stem() == first
    (tmp_path / "customize/cpu/rows.h").write_text("// changed")
    second = cache.stem()
    (tmp_path / "ops_yaml/aten/views.yaml").write_text("# changed")
    third = cache.stem()
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert len({first, second, third, cache.stem()}) == 4


def test_the_key_covers_every_source():
    folders = ("customize", "devices", "dispatcher")
    found = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".cpp", ".h")]
    found = [path for path in found if cache.is_tested() or path.parent.name != "hooks"]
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
    assert main(["build"]) == 2 and "no C++ compiler named" in capfd.readouterr().err


def test_a_cache_that_cannot_be_written(compiler, tmp_path, capfd):
    compiler("true")
    (tmp_path / "cache").touch()
    assert main(["build"]) == 2 and "XDG_CACHE_HOME" in capfd.readouterr().err


@needs_core
def test_builds_at_the_same_time_compile_once(compiler, capfd):
    log = compiler(f"sleep 0.05; {copy_the_core()}")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: build(), range(4)))
    assert log.read_text().count("core.so") == 1 and cached() == [".lock", ".so"]
    assert main(["build"]) == 0 and "up to date" in capfd.readouterr().out


@needs_core
@pytest.mark.sweep
def test_a_killed_build_harms_neither_an_import_nor_the_next_build(compiler, tmp_path):
    mended = tmp_path / "mended"
    log = compiler(f'if [ -e {mended} ]; then {copy_the_core()}; else echo half >"$out"; sleep 60; fi')
    with subprocess.Popen([sys.executable, "-m", "pyboost", "build"], start_new_session=True) as killed:
        try:
            while not log.exists():
                assert killed.poll() is None
                time.sleep(0.05)
            killed.kill()  # Its compilers go on.
            run_source("import pyboost.dispatcher.compiled.load as load; assert 'none has been built' in load.status()")
            assert "core.so" not in log.read_text()
            mended.touch()
            assert "up to date" in python("-m", "pyboost", "build")
        finally:
            os.killpg(killed.pid, signal.SIGKILL)
    assert cached() == [".lock", ".so"] and "core: compiled" in python("-m", "pyboost", "devices", "cpu")


@needs_core
@pytest.mark.sweep
@pytest.mark.timeout(1200)
@pytest.mark.long
def test_under_the_address_and_undefined_behaviour_sanitizers(compiler):
    # The compiler itself runs without them. -O1 comes last, since it takes half the time to compile.
    flags = "-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -O1"
    compiler(f'unset LD_PRELOAD; exec c++ "$@" {flags}')
    names = ("libasan.so", "libstdc++.so")  # The first must find the second's exceptions as it starts.
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    options = {"LD_PRELOAD": " ".join(preloaded), "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
    python("-m", "pyboost", "build", timeout=600, **options)
    assert b"__asan_report" in cache.libraries(cache.stem())[0].read_bytes()
    files = [f"tests/compiled/test_{name}.py" for name in ("kernels", "entries", "guards", "fallback")]
    report = python("-m", "pytest", "-q", "--capture=sys", *files[: 4 if CAN_REPOINT else 3], timeout=600, **options)
    assert "skipped" not in report
    chosen = "never_share or fork or onednn or trail"
    assert "4 passed" in python("-m", "pytest", "-q", "tests/boost/test_allocator.py", "-k", chosen, **options)
    if cache.is_tested():
        python("-m", "boost.comparison", "random", "--count", "1500", timeout=600, **options)


@needs_core
@pytest.mark.sweep
@pytest.mark.timeout(900)
def test_an_untested_release_gets_only_the_allocator_and_is_told_once(compiler):
    compiler('exec c++ "$@" -Werror -O0')
    source = """
        import logging, sys, torch, pyboost as pb
        from pyboost.dispatcher.compiled import cache, load
        cache.TESTED_TORCH = ("1.0",)
        load.log.addHandler(logging.StreamHandler(sys.stdout))
        pb.boost(), pb.boost(False), pb.boost()
        x = torch.ones(1 << 20, requires_grad=True)
        assert load.core.heap_bytes()[0] == x.nbytes and not hasattr(load.core, "add_hook")
        pb.silu(pb.mul(pb.pad(x, [(1, 1)]), 0)).sum().backward()
        assert not x.grad.any() and pb.mul(x.detach(), 3).eq(3).all()
    """
    told = run_source(source, timeout=600)
    assert told.count("without a boost for small tensors, which is tested only for torch 1.0 with") == 1


@needs_core
@pytest.mark.sweep
def test_a_boost_builds_the_core_for_pyboosts_own_ops_too(compiler):
    compiler(copy_the_core())
    source = """
        import torch, pyboost as pb
        from cores import calls, load
        x = torch.ones(1 << 20)
        assert len(calls(lambda: pb.mul(x, x))) == 1 and load.core.heap_bytes()[0] == x.nbytes
    """
    run_source(source, PYBOOST_BOOST="1")


@needs_core
def test_a_boost_brings_no_core_under_a_device_that_began_without_one(compiler):
    log = compiler(copy_the_core())
    run_source("""
        import os, pyboost as pb
        from cores import load
        compiler, os.environ["CXX"] = os.environ["CXX"], "absent"
        pb.enable_device("npusim")
        os.environ["CXX"] = compiler
        pb.boost()
        assert load.core is None
    """)
    assert not log.exists()


@needs_core
def test_the_commands_of_the_docs(compiler, capfd):
    compiler(copy_the_core())
    commands = re.findall(r"^pyboost ([a-z ]+?) +#", (ROOT / "docs/core.md").read_text(), re.MULTILINE)
    assert [main(command.split()) for command in commands] == [0, 0]
    assert re.search("up to date.*core: compiled", capfd.readouterr().out, re.DOTALL)
