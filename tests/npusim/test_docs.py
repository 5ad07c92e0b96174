"""The simulator's pages: their programs print what they say, and their reports and pictures are today's."""

import re
import runpy

import pytest
from npusim.support import ROOT
from testing.fixtures import restored_registry  # noqa: F401

DOCS = ROOT / "docs"
PAGES = [page for page in sorted(DOCS.glob("npusim*.md")) if "```python" in page.read_text(encoding="utf-8")]


@pytest.mark.usefixtures("restored_registry")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_prints_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(python|text)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    expected = []
    for language, block in blocks:
        expected += re.findall(r"^print\(.*\)  # (.*)$", block, re.MULTILINE) if language == "python" else [block[:-1]]
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "negate.py"
    script.write_text("\n".join(block for language, block in blocks if language == "python"), encoding="utf-8")
    runpy.run_path(str(script))
    assert expected and capsys.readouterr().out.replace(f"{tmp_path}/", "") == "\n".join([*expected, ""])
    if page.name == "npusim-tutorial.md":
        assert (tmp_path / "negate.svg").read_bytes() == (DOCS / "images" / "npusim-hazard.svg").read_bytes()
