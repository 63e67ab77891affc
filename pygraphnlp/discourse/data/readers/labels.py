"""Labels as corpora and people write them."""

import difflib
import functools
import re
from collections.abc import Sequence

from ..relations import CLASSES

NO_CLASS = frozenset({"entrel", "norel", "hypophora"})
"""PDTB's senses outside the four classes."""

_NAMES = [name.lower() for name in CLASSES]
# A sense may hold a space ("Contingency.Pragmatic cause"), so one separates only before a class.
_SEPARATOR = re.compile(rf"""[;,|/\[\]'"]|[\s+&](?=(?:{"|".join([*_NAMES, *sorted(NO_CLASS)])})\b)""")


@functools.lru_cache(maxsize=1024)
def class_of(sense: str) -> str | None:
    """The class of one of `split_senses`, or None. Corpora drop a letter here and there."""
    name = sense.partition(".")[0]
    alike = difflib.get_close_matches(name.strip(), [known for known in _NAMES if known[0] == sense[0]], 1, 0.9)
    return alike[0].capitalize() if alike else None


def split_senses(fields: Sequence[str]) -> list[str]:
    """In lower case. A field holds any number of classes or senses."""
    parts = (part.strip().strip("+& ") for field in fields for part in _SEPARATOR.split(field.lower()))
    return list(filter(None, parts))


def read_labels(fields: Sequence[str]) -> tuple[str, ...]:
    """The classes that `fields` name, each once. Other senses are passed over."""
    return tuple(dict.fromkeys(filter(None, map(class_of, split_senses(fields)))))


def check_labels(fields: Sequence[str]) -> None:
    """For labels that people type, where an unknown one is more likely a slip than a sense."""
    senses = split_senses(fields)
    if not senses:
        raise ValueError("there is no label, which training and evaluation need")
    unknown = [sense for sense in senses if not class_of(sense) and sense not in NO_CLASS]
    if unknown or not read_labels(fields):
        found = (unknown or senses)[0][:40]
        raise ValueError(f"a label must be {', '.join(CLASSES)} or a sense such as Contingency.Cause, not {found!r}")
