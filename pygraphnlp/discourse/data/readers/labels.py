"""Labels as corpora and people write them."""

import difflib
import functools
import re
from collections.abc import Sequence

from ..relations import CLASSES

_NAMES = [name.lower() for name in CLASSES]
# A sense may hold a space ("Contingency.Pragmatic cause"), so one separates only before a class.
_SEPARATOR = re.compile(rf"""[;,|/\[\]'"]|[\s+&](?=(?:{"|".join(_NAMES)})\b)""")


@functools.lru_cache(maxsize=1024)
def _class_of(sense: str) -> str:
    """Corpora drop a letter here and there."""
    name = sense.partition(".")[0]
    alike = difflib.get_close_matches(name.strip(), [known for known in _NAMES if known[0] == sense[0]], 1, 0.9)
    if not alike:
        raise ValueError(
            f"a label must be {', '.join(CLASSES)} or a sense such as Contingency.Cause, not {sense[:40]!r}"
        )
    return alike[0].capitalize()


def read_labels(fields: Sequence[str]) -> tuple[str, ...]:
    """The classes, each once. A field holds any number of classes or senses."""
    parts = (part.strip().strip("+& ") for field in fields for part in _SEPARATOR.split(field.lower()))
    classes = tuple(dict.fromkeys(_class_of(part) for part in parts if part))
    if not classes:
        raise ValueError("there is no label, which training and evaluation need")
    return classes
