"""Argument pair extraction: which part of a rebuttal answers which point of a review."""

import importlib
from typing import TYPE_CHECKING, Any

from .documents import Document
from .readers import read_documents, read_rr

if TYPE_CHECKING:
    from .extractor import PairExtractor
    from .training import train

__all__ = ["Document", "PairExtractor", "read_documents", "read_rr", "train"]

_LAZY = {"PairExtractor": ".extractor", "train": ".training"}


def __getattr__(name: str) -> Any:
    """These need the `models` extra, and are slow to import."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ..extras import needs_extra

    with needs_extra("models"):
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
