import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_code_samples_run(page, tmp_path, monkeypatch):
    """A page's samples share their names, as they would in a reader's session."""
    if "spacy download" in page.read_text():
        pytest.importorskip("en_core_web_sm")
    monkeypatch.chdir(tmp_path)
    names = {}
    for sample in samples(page):
        exec(compile(sample, page.name, "exec"), names)


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_pytorch_geometric_example_learns():
    pytest.importorskip("torch_geometric")
    assert runpy.run_path(str(ROOT / "examples" / "node_classifier.py"))["main"]() > 0.9
