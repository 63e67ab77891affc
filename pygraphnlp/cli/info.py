"""What is installed, and what will run where."""

import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from ..ops import __all__ as op_names
from ..ops import _backends, _library


def versions(*other_packages: str) -> dict[str, str]:
    found = {"Python": platform.python_version()}
    for package in ("pygraphnlp", "torch", "triton", *other_packages):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found


def _processor_name() -> str:
    description = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", description.read_text()) if description.exists() else []
    return names[0] if names else platform.machine()


def hardware_name(device_type: str) -> str:
    if device_type == "cuda":
        return torch.cuda.get_device_name()
    threads = _backends.core.threads()
    return f"{_processor_name()}, {_backends.core.isa}, {threads} thread{'s' * (threads > 1)}"


def describe() -> str:
    """The text of `pygraphnlp info`."""
    core, accelerator = _backends.core, torch.accelerator.current_accelerator(check_available=True)
    devices = ["cpu"] if accelerator is None else ["cpu", accelerator.type]
    facts = versions() | {
        "processor": _processor_name(),
        "instruction set": f"{core.isa} (available: {', '.join(core.supported_isas)})",
        "threads": str(core.threads()),
        "GPU": hardware_name("cuda") if "cuda" in devices else "none that torch can use",
        "CUDA kernels": "built" if _backends.has_cuda_module() else "not built",
    }
    lines = [f"{name:<22}{value}" for name, value in facts.items()]

    families = {name: _library.families[name] for name in op_names if name in _library.families}
    backends = {name: [_backends.load(family, device) for device in devices] for name, family in families.items()}
    rows = [
        ["op", *devices],
        *([name, *(backend.name for backend in each)] for name, each in backends.items()),
    ]
    lines += ["", *("".join(f"{cell:<22}" for cell in row).rstrip() for row in rows)]
    advice = {backend.advice for each in backends.values() for backend in each if backend.advice}
    return "\n".join(
        lines + [f"\npygraphnlp uses its slower PyTorch reference where {text}" for text in sorted(advice)]
    )
