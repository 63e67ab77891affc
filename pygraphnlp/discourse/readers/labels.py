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
def _spelt_right(sense: str) -> str:
    """Corpora drop a letter here and there."""
    name, dot, rest = sense.partition(".")
    alike = difflib.get_close_matches(name.strip(), [known for known in _NAMES if known[0] == sense[0]], 1, 0.9)
    if not alike:
        raise ValueError(
            f"a label must be {', '.join(CLASSES)} or a sense such as Contingency.Cause, not {sense[:40]!r}"
        )
    return alike[0] + dot + rest


def read_labels(fields: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The classes and the full senses, each once. A field holds any number of them."""
    parts = (part.strip().strip("+& ") for field in fields for part in _SEPARATOR.split(field.lower()))
    senses = tuple(dict.fromkeys(_spelt_right(part) for part in parts if part))
    if not senses:
        raise ValueError("there is no label, which training and evaluation need")
    return tuple(dict.fromkeys(sense.partition(".")[0].capitalize() for sense in senses)), senses
