import re

import pytest
from processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ["calling-ops", "tracing", "torch-device", "accelerator"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE)])
def test_the_code_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_readmes_transcripts_are_from_pages_that_tests_follow():
    followed = "".join((ROOT / "docs" / name).read_text() for name in ("devices.md", "distributed.md"))
    lines = "".join(re.findall(r"```console\n(.*?)```", PAGES[0].read_text(), re.DOTALL)).splitlines()
    assert lines and [line for line in lines if f"{line}\n" not in followed] == []


def test_some_test_reads_every_page_that_has_a_program():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    with_code = [page for page in PAGES[1:] if re.search(r"^```(python|console|bash|yaml)", page.read_text(), re.M)]
    by_pattern = [page for page in with_code if page.stem in RUNNABLE or page.match("npusim*.md")]
    assert [page.name for page in with_code if page not in by_pattern and page.name not in tests] == []
