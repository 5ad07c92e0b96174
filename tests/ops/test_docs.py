"""The op pages are fresh, and their code runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from pyboost.dispatcher.schema.loader import read_schemas

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def generator():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DOCS)
        return runpy.run_path(str(DOCS / "generate.py"))


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize("name", ["ops.md", "api.md", "__init__.pyi"])
def test_a_generated_file_is_fresh(generator, name):
    (path,) = (path for path in generator["FILES"] if path.name == name)
    assert path.read_text(encoding="utf-8") == generator["FILES"][path](), "run make generate"


def test_the_code_in_the_op_reference_runs():
    code = blocks("ops.md", "python")
    assert "assert" in code
    exec(code, {})


def test_the_page_on_adding_an_op_adds_one(tmp_path):
    (tmp_path / "softshrink.yaml").write_text(blocks("adding-an-op.md", "yaml"))
    check = "torch.testing.assert_close(run(x, 0.75), torch.nn.functional.softshrink(x, 0.75))"
    # A process of its own, since an op cannot be unloaded.
    subprocess.run([sys.executable, "-c", blocks("adding-an-op.md", "python") + check], cwd=tmp_path, check=True)


def test_the_file_on_the_page_of_the_format_declares_what_it_says(tmp_path):
    (tmp_path / "op.yaml").write_text(blocks("op-files.md", "yaml"))
    assert [schema.name for schema in read_schemas(tmp_path)] == ["ScaleRows"]
