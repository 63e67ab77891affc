"""Argument pair extraction: which part of a rebuttal answers which point of a review."""

from typing import TYPE_CHECKING

from .._extras import lazy_names
from .data.documents import Document
from .data.readers import read_documents, read_rr

if TYPE_CHECKING:
    from .extractor import PairExtractor
    from .training import train

__all__ = ["Document", "PairExtractor", "read_documents", "read_rr", "train"]

__getattr__ = lazy_names(__name__, {"PairExtractor": ".extractor", "train": ".training"})
