"""`@pytest.mark.ranks` in another project: its outcomes and its processes."""

import os
import re
import signal
import time
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from rank_projects import outcomes

AT_FORK = """
import os, time
@lambda function: os.register_at_fork(after_in_child=function)
def in_a_new_rank():
    for pid in (os.getppid(), os.getpid()):
        open(f"pids/{pid}", "w").close()
"""


@pytest.mark.sweep
def test_passes_failures_skips_and_a_hang(project):
    (long_folder := project.folder / ("long" * 40)).mkdir()
    results = project.run(
        """
        import neighbour
        pytestmark = pytest.mark.ranks(2)

        @pytest.mark.parametrize("n", [1, 3])
        def test_sum(n, flavour, rank, world_size, tmp_path, shared_tmp_path):
            import torch, pyboost.distributed as dist
            assert (flavour, neighbour.ANSWER, world_size) == ("a b", 42, 2)
            assert "TORCHELASTIC_RUN_ID" in os.environ and os.environ["MASTER_ADDR"] == "127.0.0.1"
            assert "LEFT_OVER" not in os.environ
            os.environ["LEFT_OVER"] = "1"
            for folder in (tmp_path, shared_tmp_path):
                (folder / str(rank)).touch()
            tensor = torch.full((n,), rank + 1)
            dist.all_reduce(tensor)
            assert tensor.tolist() == [3] * n
            assert (len(os.listdir(tmp_path)), len(os.listdir(shared_tmp_path))) == (1, 2)

        def test_ranks_draw_different_numbers():
            import numpy, torch, torch.distributed as dist
            dist.all_gather_object(drawn := [None, None], (torch.rand(4).tolist(), numpy.random.rand()))
            assert all(first != second for first, second in zip(*drawn))

        def test_one_rank_fails(rank):
            import pyboost.distributed as dist
            print("said by", rank)
            assert [rank] == [0]
            dist.barrier()

        def test_a_rank_that_is_done_stays(rank):
            import torch, pyboost.distributed as dist
            if rank == 0:
                with pytest.raises(TimeoutError):
                    dist.irecv(torch.empty(1), 1).wait(0.2)

        @pytest.fixture
        def broken():
            yield
            raise OSError("no tidying up")

        def test_teardown_fails(broken):
            pass

        def test_skips():
            pytest.skip("not today")

        def test_skips_on_one_rank(rank):
            import torch.distributed as plain
            plain.barrier() if rank else pytest.skip("no time for it")

        @pytest.mark.filterwarnings("default")
        def test_warns():
            import warnings
            warnings.warn("mind the gap", FutureWarning)

        @pytest.mark.xfail(strict=True, raises=KeyError)
        def test_xfails_on_one_rank(rank):
            {0: 0}[rank]

        @pytest.mark.xfail(strict=True)
        def test_xpasses():
            pass

        @pytest.mark.ranks(0)
        def test_bad_mark():
            pass

        @pytest.mark.parametrize("n", [os.getpid()])
        def test_unstable_id(n):
            pass

        @pytest.fixture(scope="module")
        def own_group():
            import torch.distributed as plain
            plain.init_process_group("gloo")
            yield plain
            plain.destroy_process_group()

        class TestInAClass:
            @pytest.mark.parametrize("turn", [1, 2])
            def test_own_group(self, own_group, turn):
                own_group.barrier()

        class TestUnittest(unittest.TestCase):
            def test_case(self):
                self.assertIn("RANK", os.environ)

        def stuck_here():
            time.sleep(600)

        @pytest.mark.ranks(2, timeout=1)
        def test_hangs(rank):
            import torch.distributed as plain
            child = subprocess.Popen(["sleep", "600"])
            open(f"pids/{child.pid}", "w").close()
            stuck_here() if rank else plain.barrier()
        """,
        "--flavour=a b",
        TMPDIR=str(long_folder),
        PET_NNODES="2",  # torchrun would wait for a second machine.
    )
    unstable = next(name for name in results if "unstable" in name)
    assert outcomes(results) == {
        **dict.fromkeys(["test_sum[1]", "test_sum[3]", "test_own_group[1]", "test_own_group[2]"], "passed"),
        **dict.fromkeys(["test_one_rank_fails", "test_teardown_fails", "test_xpasses"], "failure"),
        **dict.fromkeys(["test_bad_mark", unstable, "test_hangs", "test_skips_on_one_rank"], "failure"),
        "test_warns": "passed",
        "test_ranks_draw_different_numbers": "passed",
        "test_a_rank_that_is_done_stays": "passed",
        "test_skips": "skipped",
        "test_xfails_on_one_rank": "xfailed",
        "test_case": "passed",
    }, project.output
    failure = results["test_one_rank_fails"][1]
    assert failure.startswith("rank 1 failed") and "assert [1] == [0]" in failure and "test_it.py:" in failure
    assert "said by 1" in project.output
    assert "failed in teardown" in results["test_teardown_fails"][1]
    assert "not today" in results["test_skips"][1]
    assert "rank 0 skipped: no time for it" in results["test_skips_on_one_rank"][1]
    assert re.search(r"::test_warns\n.*test_it.py:\d+: FutureWarning: mind the gap", project.output)
    assert "n must be a positive int" in results["test_bad_mark"][1]
    assert "did not collect" in results[unstable][1]
    _, first, second = results["test_hangs"][1].split("stack of rank ")
    assert "in barrier" in first and "in stuck_here" in second and "pluggy" not in first
    assert len(project.pids()) == 5  # One fork server and two ranks ran everything, and started two sleeps.


def test_a_run_without_the_mark_is_left_alone(project):
    results = project.run("""
        import sys

        def test_nothing_is_loaded(request):
            assert "pytest_pyboost" in sys.modules and not {"torch", "pyboost"} & set(sys.modules)
            with pytest.raises(pytest.FixtureLookupError):
                request.getfixturevalue("rank")
    """)
    assert outcomes(results) == {"test_nothing_is_loaded": "passed"}, project.output


@pytest.mark.sweep
def test_ranks_in_doubt_are_replaced(project):
    results = project.run(
        """
        pytestmark = pytest.mark.ranks(2)
        seen = []

        def test_crash(rank):
            if rank:
                os.abort()

        def test_exit(rank):
            if rank:
                os._exit(0)

        def test_failure_beside_a_stuck_rank(rank):
            assert rank == 0
            time.sleep(600)

        def test_leaves_a_thread():
            seen.append(1)
            threading.Thread(target=time.sleep, args=[600]).start()

        def test_gets_new_ranks():
            assert not seen
            seen.append(1)

        @pytest.mark.ranks(2, fresh=True)
        def test_asks_for_new_ranks():
            assert not seen

        @pytest.mark.timeout(2)
        def test_pytest_timeout():
            time.sleep(600)

        @pytest.mark.ranks(1, init=False)
        def test_without_a_group():
            import torch.distributed
            assert not torch.distributed.is_initialized()
        """,
        "--import-mode=append",
    )
    failed = {name for name, outcome in outcomes(results).items() if outcome != "passed"}
    assert failed == {"test_crash", "test_exit", "test_failure_beside_a_stuck_rank", "test_pytest_timeout"}
    assert "rank 1 died: Aborted" in results["test_crash"][1] and "in test_crash" in project.output
    assert "rank 1 died with exit code 0" in results["test_exit"][1]
    assert "rank 0 still running" in results["test_failure_beside_a_stuck_rank"][1]
    assert "in test_pytest_timeout" in project.output


@pytest.mark.sweep
def test_idle_pools_are_dropped(project):
    results = project.run("""
        @pytest.mark.parametrize("alive", [
            pytest.param(alive, marks=pytest.mark.ranks(n), id=f"{turn}")
            for turn, (n, alive) in enumerate([(1, 1), (2, 3), (3, 4), (11, 12), (1, 1), (11, 11)])
        ])
        def test_it(alive):
            with open(f"/proc/{os.getppid()}/task/{os.getppid()}/children") as ranks:
                assert len(ranks.read().split()) == alive
    """)
    assert set(outcomes(results).values()) == {"passed"}, project.output


@pytest.mark.sweep
@pytest.mark.parametrize("how", ["named", "installed"])
def test_a_plugin_that_cannot_be_forked_is_loaded_by_each_rank(project, how):
    (project.folder / "lively.py").write_text(
        "import os, threading, time\nRANK = os.environ.get('RANK')\n"
        f"thread = threading.Thread(target=time.sleep, args=[{600 if how == 'installed' else 0}], daemon=True)\n"
        "thread.start()\n"
    )
    if how == "installed":
        (info := project.folder / "lively-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: lively\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[pytest11]\nlively = lively\n")
    tests = "import lively\n@pytest.mark.ranks(2)\ndef test_it(rank): assert lively.RANK == str(rank)"
    results = project.run(tests, *["-p", "lively"] * (how == "named"))
    assert outcomes(results) == {"test_it": "passed"}, project.output


@pytest.mark.sweep
def test_ranks_end_as_a_process_does_and_share_the_modules_of_torch(project):
    results = project.run("""
        import atexit, sys
        was_there = "torch.distributed.tensor" in sys.modules
        import torch.distributed.tensor

        @pytest.mark.ranks(1)
        def test_it():
            global left_open
            assert was_there
            left_open = open("left open", "w")
            atexit.register(left_open.write, "at exit")
    """)
    assert outcomes(results) == {"test_it": "passed"}, project.output
    assert (project.folder / "left open").read_text() == "at exit"


@pytest.mark.sweep
def test_ranks_that_cannot_start_say_why(project):
    with (project.folder / "conftest.py").open("a") as conftest:
        conftest.write("assert 'RANK' not in os.environ, 'not on ranks'\n")
    results = project.run("@pytest.mark.ranks(2)\ndef test_it(): pass")
    assert "the ranks did not start" in results["test_it"][1] and "not on ranks" in project.output


def end_once_started(project, job, how):
    while len(project.pids()) < 3:
        assert job.poll() is None
        time.sleep(0.05)
    os.kill(job.pid, how)
    job.communicate(timeout=30)
    deadline = time.monotonic() + 30
    while project.survivors():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.sweep
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_pytest(project, how):
    end_once_started(project, project.start("@pytest.mark.ranks(2)\ndef test_it(): time.sleep(600)"), how)


@pytest.mark.sweep
def test_ranks_that_exit_before_the_plugin_loads_are_named(project):
    (project.folder / "sitecustomize.py").write_text(AT_FORK + "    os._exit(3)\n")
    results = project.run("@pytest.mark.ranks(2)\ndef test_it(): pass", PYTHONPATH=str(project.folder))
    assert re.match(r"the ranks did not start; rank \d died with exit code 3", results["test_it"][1])


@pytest.mark.sweep
def test_no_process_outlives_pytest_though_no_rank_has_loaded_the_plugin(project):
    (project.folder / "sitecustomize.py").write_text(AT_FORK + "    time.sleep(600)\n")
    job = project.start("@pytest.mark.ranks(2)\ndef test_it(): pass", PYTHONPATH=str(project.folder))
    end_once_started(project, job, signal.SIGKILL)


@pytest.mark.sweep
def test_coverage_counts_the_lines_that_ranks_run(project):
    (project.folder / "neighbour.py").write_text("def work(rank):\n    if rank:\n        return 1\n    return 0\n")
    (project.folder / "pytest.ini").unlink()
    (project.folder / "pyproject.toml").write_text("[tool.pytest]\nranks_timeout = '30'\n")
    tests = "import neighbour\n@pytest.mark.ranks(2)\ndef test_it(rank): assert neighbour.work(rank) == rank"
    assert outcomes(project.run(tests, "--cov=neighbour", "--cov-branch")) == {"test_it": "passed"}, project.output
    assert re.search(r"neighbour.py +4 +0 +2 +0 +100%", project.output), project.output
    assert not list(project.folder.glob(".coverage.*"))


@pytest.mark.sweep
def test_the_timeout_may_be_a_number(project):
    (project.folder / "pytest.ini").unlink()
    (project.folder / "pyproject.toml").write_text("[tool.pytest]\nranks_timeout = 1\n")
    results = project.run("@pytest.mark.ranks(1)\ndef test_it(): time.sleep(600)")
    assert "still hung after 1 s" in results["test_it"][1]


@pytest.mark.sweep
def test_under_s_output_comes_at_once_and_a_breakpoint_takes_input(project):
    job = project.start(
        """
        @pytest.mark.ranks(2, timeout=20)
        def test_it(rank):
            if rank == 0:
                print("under way")
                while not os.path.exists("seen"):
                    time.sleep(0.01)
            import torch.distributed as plain
            plain.barrier()
            secret = f"secret {rank}"
            breakpoint()
        """,
        "-s",
    )
    assert any("[rank 0] under way" in line for line in job.stdout)
    (project.folder / "seen").touch()
    output = job.communicate("p secret\nc\n" * 2, timeout=100)[0]
    assert all(f"[rank {rank}] 'secret {rank}'" in output for rank in (0, 1)) and job.returncode == 0, output


@pytest.mark.sweep
def test_pdb_stops_on_the_rank_that_failed_and_quitting_ends_the_run(project):
    results = project.run(
        """
        @pytest.mark.ranks(2)
        @pytest.mark.parametrize("turn", [1, 2, 3])
        def test_it(rank, turn):
            secret = f"secret {turn}"
            assert rank == 0
        """,
        "--pdb",
        typed="p secret\nc\np secret\nq\n",
    )
    assert results["test_it[1]"][0] == "failure" and "test_it[3]" not in results
    assert all(f"[rank 1] 'secret {turn}'" in project.output for turn in (1, 2)), project.output
    assert "Quitting debugger" in project.output


@pytest.mark.skipif("OTHER_PYTEST" not in os.environ, reason="it needs a folder with another release of pytest in it")
def test_another_release_of_pytest(project):
    folder = os.environ["OTHER_PYTEST"]
    version = next(Path(folder).glob("pytest-*.dist-info")).stem.removeprefix("pytest-")
    tests = f"""
        def test_unmarked():
            assert pytest.__version__ == {version!r}

        @pytest.mark.ranks(1)
        def test_marked():
            assert [1] == [2], "why"
    """
    plugins = entry_points(group="pytest11").names - {"pyboost"}  # These may need a newer pytest.
    others = [word for name in plugins for word in ("-p", f"no:{name}")]
    results = project.run(tests, "-Wignore", *others, PYTHONPATH=folder)
    is_too_old = int(version.split(".")[0]) < 8
    expected = {"test_unmarked": "passed", "test_marked": "error" if is_too_old else "failure"}
    assert outcomes(results) == expected, project.output
    words = ["needs pytest 8"] if is_too_old else ["AssertionError: why", "assert [1] == [2]"]
    assert all(word in results["test_marked"][1] for word in words), project.output
