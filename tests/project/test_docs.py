"""The Python blocks of the README and of each docs page run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LINK_TO_FILE = re.compile(r"\]\(([\w./-]+)(?:#[\w-]+)?\)")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", [name for name in PAGES if PYTHON_BLOCK.search(PAGES[name])])
def test_python_blocks_run(name, tmp_path, monkeypatch):
    """The blocks of a page share their variables, so each may build on those above it."""
    shutil.copytree(ROOT / "docs/data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    text = PAGES[name]
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's lines
        exec(compile(padding + block[1], ROOT / name, "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_linked_files_exist(name):
    folder = (ROOT / name).parent
    targets = LINK_TO_FILE.findall(PAGES[name])
    assert [target for target in targets if not (folder / target).exists()] == []


def test_readme_shows_true_output(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PAGES["README.md"]
    exec(PYTHON_BLOCK.search(text)[1], {})
    assert f"```text\n{capsys.readouterr().out}```" in text
