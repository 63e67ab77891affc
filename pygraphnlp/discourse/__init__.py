"""Implicit discourse relations: how one piece of text follows from another."""

from typing import TYPE_CHECKING

from .._extras import lazy_names
from .data.readers import read_relations
from .data.relations import Parse, Relation

if TYPE_CHECKING:
    from .classifier import RelationClassifier
    from .training import train

__all__ = ["Parse", "Relation", "RelationClassifier", "read_relations", "train"]

__getattr__ = lazy_names(__name__, {"RelationClassifier": ".classifier", "train": ".training"})
