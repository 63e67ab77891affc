import ast
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from .support.peers import import_peer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.fixture(scope="module")
def generator():
    pytest.importorskip("griffe")
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "generate.py")))


def test_every_public_name_is_documented(generator):
    assert generator.undocumented() == []


def test_the_api_reference_is_current(generator):
    written = generator.REFERENCE.read_text(encoding="utf-8")
    assert written == generator.api_reference(), "run `python docs/generate.py`"
    for package in (ROOT / "pygraphnlp").glob("*/__init__.py"):
        if "__all__" in package.read_text(encoding="utf-8"):
            assert f"\n## pygraphnlp.{package.parent.name}\n" in written


def test_the_stub_is_current(generator):
    """Only its names, as each release of pybind11 spells the types differently."""

    def names(stub):
        nodes = list(ast.walk(ast.parse(stub)))
        fields = {ast.FunctionDef: "name", ast.ClassDef: "name", ast.arg: "arg"}
        declared = [getattr(node, fields[type(node)]) for node in nodes if type(node) in fields]
        return declared + [node.target.id for node in nodes if isinstance(node, ast.AnnAssign)]

    assert names(generator.STUB.read_text()) == names(generator.core_stub()), "run `python docs/generate.py`"


def test_the_pytorch_geometric_example_learns():
    import_peer("torch_geometric")
    assert runpy.run_path(str(ROOT / "examples" / "node_classifier.py"))["main"]() > 0.9
