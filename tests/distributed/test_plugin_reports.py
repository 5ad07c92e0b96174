"""What pytest prints and keeps of tests on ranks."""

import json
import re

import pytest
from rank_projects import outcomes

from pyboost.testing.ranks import account
from pyboost.testing.ranks.protocol import Failure, Result


def failed(message, place="here", has_lost_peer=False):
    return Result("failed", failures=[Failure(f"traceback of {message}", message, place, "call", has_lost_peer)])


def texts(results, deaths=(), in_full=False):
    return [each.text for each in account.of_failure(results, deaths, in_full=in_full)]


def test_a_failure_that_differs_on_64_ranks_fits_a_screen():
    results = {rank: failed(f"assert {rank} == -1") for rank in range(64)}
    (text,) = texts(results)
    assert text.count("traceback") == 1 and len(text.splitlines()) < 15
    assert "rank 8 failed there too: assert 8 == -1\nso did ranks 9-63" in text
    assert len(texts(results, in_full=True)) == 64


def test_failures_at_other_lines_keep_their_tracebacks_and_their_order():
    results = {2: failed("first", "there"), 0: failed("second"), 1: failed("second")}
    assert texts(results) == [
        "rank 2 failed:\n\ntraceback of first",
        "rank 0 and rank 1 failed:\n\ntraceback of second",
    ]


def test_a_lost_peer_gets_one_line_only_if_something_else_explains_it():
    lost = {0: failed("gone", has_lost_peer=True)}
    assert texts(lost, ["rank 1 died"]) == ["rank 1 died", "rank 0 then lost a peer: gone"]
    assert texts(lost | {1: Result()}) == ["rank 0 failed:\n\ntraceback of gone"]
    assert texts(lost | {1: Result("xfailed")}) == []


def section(output, name):
    return re.search(rf"^_+ {re.escape(name)} _+\n(.*?)^(___|===)", output, re.M | re.S)[1]


@pytest.mark.sweep
def test_a_failure_fits_a_screen(project):
    project.run(
        """
        import torch, torch.distributed as dist
        pytestmark = pytest.mark.ranks(4)

        def test_one(rank):
            assert rank != 2
            dist.barrier()

        def test_all():
            print("said by all")
            assert 1 + 1 == 3

        def test_mismatch(rank):
            dist.all_reduce(torch.ones(2 + rank // 3), async_op=True).wait()

        def test_ddp(rank):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            dist.barrier()
            assert rank
            model(torch.ones(2, 2)).sum().backward()

        def test_plain_gloo(rank, monkeypatch):
            monkeypatch.setenv("PYBOOST_CHECK_GLOO", "0")
            dist.init_process_group("gloo")
            dist.monitored_barrier()
            assert rank
            dist.recv(torch.ones(1), 0)

        class TestCase(unittest.TestCase):
            def test_unittest(self):
                self.assertNotEqual(dist.get_rank(), 3)
                dist.barrier()

        def test_death(rank):
            dist.barrier() if rank else os._exit(3)

        @pytest.mark.ranks(4, timeout=3)
        def test_hang(rank):
            dist.barrier() if rank else time.sleep(600)
        """,
        "-Wignore",
        COLUMNS="200",
    )
    causes = {
        "test_one": "assert 2 != 2 (on rank 2)",
        "test_all": "assert (1 + 1) == 3 (on rank 0, rank 1, rank 2 and rank 3)",
        "test_mismatch": "MismatchError: all_reduce on rank 0: the ranks disagree",
        "test_ddp": "assert 0 (on rank 0)",
        "test_plain_gloo": "assert 0 (on rank 0)",
        "TestCase::test_unittest": "AssertionError: 3 == 3 (on rank 3)",
        "test_death": "rank 0 died with exit code 3",
        "test_hang": "timed out: the test still hung after 3 s",
    }
    for name, cause in causes.items():
        text = section(project.output, name.replace("::", "."))
        assert f"FAILED test_it.py::{name} - {cause}" in project.output, project.output
        assert len(text.splitlines()) < 30 and text.count("def test_") <= 1 and "request.py" not in text, text
        assert "first fault" not in text, text
        assert text.count("then lost a peer") == (name not in ("test_all", "test_mismatch", "test_hang")), text
    assert section(project.output, "test_all").count("said by all\n") == 1
    assert "stack of rank 1, rank 2 and rank 3:" in section(project.output, "test_hang")


@pytest.mark.sweep
def test_the_full_trace_hides_nothing(project):
    tests = "import torch\n@pytest.mark.ranks(2)\ndef test_it(rank): torch.distributed.all_reduce(torch.ones(rank))"
    text = project.run(tests, "--full-trace")["test_it"][1]
    assert "rank 0 failed:" in text and "rank 1 failed:" in text and "request.py" in text


STATE = """
    import logging, warnings
    on_ranks = pytest.mark.ranks(2)

    class Homemade(DeprecationWarning):
        pass

    def test_here():
        logging.warning("logged here")
        assert False

    @on_ranks
    def test_logs(rank):
        logging.warning("logged there")
        assert rank

    @on_ranks
    @pytest.mark.filterwarnings("default")
    def test_warns():
        warnings.warn("mind the gap", Homemade)

    @on_ranks
    @pytest.mark.parametrize("strict", [True, False])
    def test_xpasses(request, strict):
        request.applymarker(pytest.mark.xfail(strict=strict, reason="added late"))

    @on_ranks
    def test_xfails_and_is_missed(request, rank):
        import torch.distributed as dist
        if rank:
            request.applymarker(pytest.mark.xfail(strict=True))
            raise KeyError
        dist.barrier()

    @on_ranks
    def test_skips_a_subtest(subtests):
        with subtests.test("skipped"):
            pytest.skip("not this part")
        with subtests.test("passed"):
            pass

    @on_ranks
    def test_fails_a_subtest(subtests, rank):
        for word in ("good", "bad"):
            with subtests.test(word=word):
                assert (word, rank) != ("bad", 1)

    class TestUnittest(unittest.TestCase):
        @on_ranks
        def test_sub_test(self):
            with self.subTest("inner"):
                self.assertEqual(os.environ["RANK"], "0")

    @on_ranks
    def test_xdists_fixtures(worker_id, testrun_uid):
        assert worker_id == os.environ.get("PYTEST_XDIST_WORKER", "master")
        assert testrun_uid == os.environ.get("PYTEST_XDIST_TESTRUNUID", testrun_uid)
"""


@pytest.mark.sweep
@pytest.mark.parametrize("options", [[], ["-n1"]], ids=["alone", "xdist"])
def test_pytest_stays_whole(project, options):
    project.run(STATE, "-rA", "-olog_file=run.log", "-overbosity_subtests=1", *options, COLUMNS="200")
    lines = re.findall(r"^([A-Z]+)(.*?) test_it.py::(\S+)", project.output, re.M)
    assert sorted(line for line in lines if line[0] != "SUBPASSED") == [
        ("FAILED", "", "TestUnittest::test_sub_test"),
        ("FAILED", "", "test_fails_a_subtest"),
        ("FAILED", "", "test_here"),
        ("FAILED", "", "test_logs"),
        ("FAILED", "", "test_xpasses[True]"),
        ("PASSED", "", "test_skips_a_subtest"),
        ("PASSED", "", "test_warns"),
        ("PASSED", "", "test_xdists_fixtures"),
        ("SUBFAILED", "(word=\"'bad'\")" if options else "(word='bad')", "test_fails_a_subtest"),
        ("SUBFAILED", "[inner]", "TestUnittest::test_sub_test"),
        ("XFAIL", "", "test_xfails_and_is_missed"),
        ("XPASS", "", "test_xpasses[False]"),
    ], project.output
    assert "[XPASS(strict)] added late" in project.output and "not this part" in project.output
    assert "Homemade: mind the gap" in project.output and " 1 warning" in project.output
    log = (project.folder / "run.log").read_text()
    assert "logged here" in log and re.findall(r"^\[rank (\d)\] .*logged there", log, re.M) == ["0", "1"]
    last_failed = json.loads((project.folder / ".pytest_cache/v/cache/lastfailed").read_text())
    assert {f"test_it.py::{name}" for word, _, name in lines if word == "FAILED"} == set(last_failed)


@pytest.mark.sweep
def test_stepwise_goes_on_where_it_stopped(project):
    tests = "@pytest.mark.ranks(1)\n@pytest.mark.parametrize('n', [1, 2, 3])\ndef test_it(n): assert n != 2"
    assert outcomes(project.run(tests, "--stepwise")) == {"test_it[1]": "passed", "test_it[2]": "failure"}
    assert outcomes(project.run(tests, "--stepwise")) == {"test_it[2]": "failure"}
