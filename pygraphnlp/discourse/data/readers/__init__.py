"""Files of discourse relations: see docs/discourse-files.md. These need only the base install."""

import warnings
from pathlib import Path
from typing import Literal

from ..relations import Relation
from .folders import corpus_files
from .formats import read_file
from .request import SECTIONS, Request

__all__ = ["OtherSectionsError", "read_relations"]


class OtherSectionsError(ValueError):
    """The corpus lacks the sections of the split that was asked for."""


def read_relations(
    path: str | Path,
    split: Literal["train", "dev", "test"] | None = None,
    labelled: bool = True,
    parses: bool = False,
) -> list[Relation]:
    """The rows of a table, or the implicit relations of a corpus. A folder's files are read in name order.

    Args:
        path: A file or a folder.
        split: Keeps those standard sections of PDTB. Other formats ignore it.
        labelled: False leaves labels and connectives unread.
        parses: Takes each file's dependency trees from the CoNLL-U file beside it.

    Returns:
        The relations, with a corpus's arguments in text order. One warning counts any that cannot be used.
    """
    if split is not None and split not in SECTIONS:
        raise ValueError(f"split must be one of {', '.join(SECTIONS)}, or None, got {split!r}")
    path = Path(path)
    request = Request(split, labelled, parses)
    relations = [relation for file in corpus_files(path) for relation in read_file(file, request)]
    unusable = ", ".join(f"{count:,} {reason}" for reason, count in request.unusable.most_common())
    if relations:
        if unusable:
            warnings.warn(f"{path}: read {len(relations):,} implicit relations, and left out {unusable}", stacklevel=2)
        return relations
    if split and request.sections_left_out:
        wanted = SECTIONS[split]
        raise OtherSectionsError(
            f"{path} holds no implicit relation in PDTB's {split} sections, {wanted[0]} to {wanted[-1]}: "
            f"its sections are {', '.join(map(str, sorted(request.sections_left_out)))}"
        )
    if unusable:
        raise ValueError(f"{path} holds no usable implicit relation, only {unusable}")
    raise ValueError(f"{path} holds no pair of arguments, or none whose relation is implicit")
