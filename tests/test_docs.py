"""The Python examples of each page run, in order, beside the demo's files, and its links hold."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

from napari_bpt_retrieval.cli import main
from napari_bpt_retrieval.demo import make_demo

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def read_examples(page):
    """The page's blocks, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if read_examples(page)
]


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
    for code in read_examples(page):
        if ".train(" in code:
            pytest.importorskip("torch")
        exec(compile(code, page, "exec"), namespace)


def test_the_first_commands_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(line)[1:])
    assert (tmp_path / "hits/counts.csv").is_file()


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_hold(name):
    """MkDocs checks those among its own pages."""
    links = re.findall(
        r"\]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / name).read_text(encoding="utf-8")
    )
    assert links
    for file, anchor in links:
        assert (ROOT / file).is_file()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", (ROOT / file).read_text(encoding="utf-8").lower())
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles}
