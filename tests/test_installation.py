"""What an installation holds, and what it says when a part is missing. `.ci/install` tries real installations."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pygraphnlp import _core
from pygraphnlp._extras import needs_extra
from pygraphnlp.ops import _backends

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pygraphnlp"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_data_file_is_declared():
    declared = set()
    for owner, patterns in PROJECT["tool"]["setuptools"]["package-data"].items():
        folders = [path.parent for path in PACKAGE.rglob("__init__.py")] if owner == "*" else [ROOT / owner]
        declared |= {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    files = {path for path in PACKAGE.rglob("[!.]*") if path.is_file() and path.suffix not in (".py", ".pyc", ".so")}
    assert files and not files - declared


def test_nothing_says_to_install_this_project_by_name():
    """It is not on PyPI, where anybody could take the name."""
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.md")]:
        assert not re.search(r"""pip install (-\S+ )*['"]?pygraphnlp(?![-\w]|(\[\S+\])? @)""", path.read_text()), path


def test_a_missing_extra_lists_its_packages():
    advice = r"No module named 'absent'.*`pip install -e '\.\[models\]'`.*`pip install .*'transformers>=5'"
    with pytest.raises(ImportError, match=advice) as error, needs_extra("models"):
        import absent  # noqa: F401
    assert "torch" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "has no compiled core"), (b"junk", "does not load (")], ids=["absent", "broken"]
)
def test_a_core_that_does_not_load(tmp_path, content, message):
    shutil.copytree(PACKAGE, tmp_path / "pygraphnlp", ignore=shutil.ignore_patterns("*.so", "default_model"))
    if content:
        (tmp_path / "pygraphnlp" / Path(_core.__file__).name).write_bytes(content)
    # An editable installation's finder would supply the real core.
    script = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in f.__module__]\n"
    script += "from pygraphnlp.cli import main; main(['info'])"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert message in done.stderr and str(tmp_path) in done.stderr and "pip install" in done.stderr


def test_cuda_kernels_that_do_not_load_give_way_to_the_reference(monkeypatch):
    def refuse(name):
        raise ImportError("undefined symbol")

    monkeypatch.setattr(_backends.importlib, "import_module", refuse)
    monkeypatch.setattr(_backends, "has_cuda_module", lambda: True)
    backend = _backends.load("crf", "cuda")
    assert backend.is_reference and "undefined symbol" in backend.advice and "install it again" in backend.advice
