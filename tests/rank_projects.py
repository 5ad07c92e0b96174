"""A project that is not this one and uses `@pytest.mark.ranks`, with its own conftest, options and import mode."""

import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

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

    def start(self, tests, *options, **variables):
        (self.folder / "test_it.py").write_text(HEAD + textwrap.dedent(tests))
        command = [sys.executable, "-m", "pytest", "--junitxml=results.xml", *options]
        return self._start(*command, cwd=self.folder, stdin=subprocess.PIPE, variables=variables)

    def run(self, tests, *options, typed="", **variables):
        """Each test's outcome and text."""
        self.output = self.start(tests, *options, **variables).communicate(typed, timeout=200)[0]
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


def outcomes(results):
    return {name: outcome for name, (outcome, _) in results.items()}
