"""Argument pair extraction: which part of a rebuttal answers which point of a review."""

from typing import TYPE_CHECKING

from .._extras import lazy_names
from .data.documents import Document
from .data.readers import read_documents, read_rr

if TYPE_CHECKING:
    from .data.corrections import read_labelled
    from .extractor import PairExtractor
    from .prediction import Argument, ArgumentPair, Point, Prediction
    from .training import train

__all__ = [
    "Argument",
    "ArgumentPair",
    "Document",
    "PairExtractor",
    "Point",
    "Prediction",
    "read_documents",
    "read_labelled",
    "read_rr",
    "train",
]

__getattr__ = lazy_names(
    __name__,
    {"PairExtractor": ".extractor", "read_labelled": ".data.corrections", "train": ".training"}
    | dict.fromkeys(("Argument", "ArgumentPair", "Point", "Prediction"), ".prediction"),
)
