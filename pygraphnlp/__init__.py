"""Compiled kernels for graph-based NLP: see `pygraphnlp.ops`, `pygraphnlp.nn` and `pygraphnlp.rouge`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .nn._swap import speed_up as speed_up


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line can answer without importing torch.
    if name in ("hf", "nn", "ops", "reference", "rouge"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "speed_up":
        return importlib.import_module(f"{__name__}.nn._swap").speed_up
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
