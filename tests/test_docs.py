"""The Python examples of each page run, in order, beside the demo's files."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest

from napari_bpt_retrieval.demo import make_demo

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def examples(page):
    """The page's blocks, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.fixture(scope="module")
def demo_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    make_demo(folder)
    return folder


def test_the_readme_has_an_example():
    assert ROOT / "README.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, demo_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo_files, tmp_path / "here"))
    namespace = {"__name__": "__main__"}
    for code in examples(page):
        if ".train(" in code:
            pytest.importorskip("torch")
        exec(compile(code, page, "exec"), namespace)
