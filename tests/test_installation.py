"""What an installation holds, and what it says when a part is missing. `.ci/install` tries real installations."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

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


@pytest.fixture
def gpus(monkeypatch):
    """A list to fill with the machine's compute capabilities."""
    capabilities = []
    monkeypatch.setattr(torch.cuda, "device_count", capabilities.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(_backends, "loaded", {})
    monkeypatch.setattr(_backends, "_advice_given", set())
    return capabilities


def on_gpu(index):
    return SimpleNamespace(is_cpu=False, is_cuda=True, get_device=lambda: index)


def pretend_cuda_module(monkeypatch, failures):
    module = SimpleNamespace(connect=lambda index, *_: failures[index], toolkit=(13, 0))
    monkeypatch.setitem(sys.modules, "pygraphnlp._cuda", module)
    monkeypatch.setattr(_backends, "has_cuda_module", lambda: True)


def test_a_t4_gets_the_cuda_kernels_and_an_a100_beside_it_gets_triton_too(gpus, monkeypatch):
    pytest.importorskip("triton")
    gpus += [(7, 5), (8, 0)]
    pretend_cuda_module(monkeypatch, [None, None])
    assert {_backends.for_tensor(family, on_gpu(0)).name for family in ("crf", "rouge")} == {"CUDA"}
    with pytest.warns(UserWarning, match="Ampere"):
        assert _backends.for_tensor("gcn", on_gpu(0)).is_reference
    assert _backends.for_tensor("gcn", on_gpu(1)).name == "Triton"


def test_kernels_that_the_gpu_cannot_run_give_one_message(gpus, monkeypatch):
    pretend_cuda_module(monkeypatch, ["no kernel image", None])
    with pytest.warns(UserWarning, match=r"nvcc 13\.0.*no kernel image.*nvidia-smi") as messages:
        assert all(_backends.for_tensor(family, on_gpu(0)).is_reference for family in ("crf", "rouge", "crf"))
    assert len(messages) == 1
    assert _backends.for_tensor("crf", on_gpu(1)).name == "CUDA"


@pytest.mark.skipif(not _backends.has_cuda_module(), reason="built without nvcc")
@pytest.mark.skipif(Path("/dev/nvidiactl").exists() or torch.cuda.is_available(), reason="this machine has a driver")
def test_the_real_kernels_notice_that_there_is_no_driver_for_them():
    backend = _backends.load("crf", "cuda")
    assert backend.is_reference and "do not run here" in backend.advice


def test_the_core_links_neither_torch_nor_openmp():
    if not shutil.which("ldd"):
        pytest.skip("needs ldd")
    linked = subprocess.run(["ldd", _core.__file__], capture_output=True, text=True, check=True).stdout
    assert "libc." in linked and not re.search(r"lib(torch|c10|[gi]?omp)", linked)
