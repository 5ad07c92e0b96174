"""`@pytest.mark.ranks` in a project that is not this one: its own conftest, options and import mode."""

import os
import signal
import sys
import textwrap
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

CONFTEST = """
import os, pathlib, pytest

def pytest_addoption(parser):
    parser.addoption("--flavour")

@pytest.fixture(scope="session")
def flavour(request):
    assert "RANK" in os.environ, "fixtures of marked tests belong on the ranks"
    return request.config.getoption("--flavour")

@pytest.fixture(autouse=True)
def leave_pids():
    for pid in [os.getpid(), os.getppid()] * ("RANK" in os.environ):
        (pathlib.Path(__file__).parent / "pids" / str(pid)).touch()
"""
HEAD = "import os, subprocess, threading, time, unittest, pytest\n"


class Project:
    def __init__(self, folder, start):
        self.folder, self._start = folder, start
        (folder / "pids").mkdir()
        (folder / "pytest.ini").write_text("[pytest]\naddopts = --strict-markers\nfilterwarnings = error\n")
        (folder / "conftest.py").write_text(CONFTEST)
        (folder / "neighbour.py").write_text("ANSWER = 42\n")

    def start(self, tests, *options):
        (self.folder / "test_it.py").write_text(HEAD + textwrap.dedent(tests))
        return self._start(sys.executable, "-m", "pytest", "--junitxml=results.xml", *options, cwd=self.folder)

    def run(self, tests, *options):
        """Each test's outcome and text."""
        self.output = self.start(tests, *options).communicate(timeout=200)[0]
        results = {}
        for case in ElementTree.parse(self.folder / "results.xml").iter("testcase"):
            bad = [child for child in case if child.tag in ("failure", "error", "skipped")]
            outcome = "passed" if not bad else "xfailed" if bad[0].get("type") == "pytest.xfail" else bad[0].tag
            results[case.get("name")] = outcome, "".join(child.text or child.get("message") for child in bad)
        assert not self.survivors()
        return results

    def pids(self):
        return [int(path.name) for path in (self.folder / "pids").iterdir()]

    def survivors(self):
        def is_running(pid):
            try:
                return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
            except OSError:
                return False

        return [pid for pid in self.pids() if is_running(pid)]


@pytest.fixture
def project(tmp_path, start):
    return Project(tmp_path, start)


def outcomes(results):
    return {name: outcome for name, (outcome, _) in results.items()}


def test_passes_failures_skips_and_a_hang(project):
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
    )
    unstable = next(name for name in results if "unstable" in name)
    assert outcomes(results) == {
        **dict.fromkeys(["test_sum[1]", "test_sum[3]", "test_own_group[1]", "test_own_group[2]"], "passed"),
        **dict.fromkeys(["test_one_rank_fails", "test_teardown_fails", "test_xpasses"], "failure"),
        **dict.fromkeys(["test_bad_mark", unstable, "test_hangs"], "failure"),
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
    assert "n must be a positive int" in results["test_bad_mark"][1]
    assert "did not collect" in results[unstable][1]
    _, first, second = results["test_hangs"][1].split("stack of rank ")
    assert "in barrier" in first and "in stuck_here" in second and "pluggy" not in first
    assert len(project.pids()) == 5  # One torchrun and its two ranks ran everything, and started two sleeps.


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
def test_ranks_that_cannot_start_say_why(project):
    with (project.folder / "conftest.py").open("a") as conftest:
        conftest.write("assert 'RANK' not in os.environ, 'not on ranks'\n")
    results = project.run("@pytest.mark.ranks(2)\ndef test_it(): pass")
    assert "the ranks did not start" in results["test_it"][1] and "not on ranks" in project.output


@pytest.mark.sweep
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_pytest(project, how):
    job = project.start("@pytest.mark.ranks(2)\ndef test_it(): time.sleep(600)")
    while len(project.pids()) < 3:
        assert job.poll() is None
        time.sleep(0.05)
    os.kill(job.pid, how)
    job.communicate(timeout=30)
    deadline = time.monotonic() + 30
    while project.survivors():
        assert time.monotonic() < deadline
        time.sleep(0.05)
