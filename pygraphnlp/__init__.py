"""Compiled kernels for graph-based NLP: see `pygraphnlp.ops`, `pygraphnlp.nn` and `pygraphnlp.rouge`."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, so that the command line can answer without importing torch.
    if name in ("nn", "ops", "reference", "rouge"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
