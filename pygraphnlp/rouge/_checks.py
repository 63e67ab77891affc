"""Checks of texts that Python reads before the compiled core does. The core words its errors the same way."""

from collections.abc import Iterable, Mapping, Set
from typing import Any


def check_text(name: str, text: Any) -> Any:
    """A missing value, such as None or NaN, is refused. A custom tokenizer may take a list, so that is let through."""
    if not isinstance(text, Iterable):
        raise TypeError(f"{name} must be text, got {type(text).__name__}")
    return text


def as_list(name: str, texts: Iterable[Any]) -> list[Any]:
    """The items in order, none of them missing."""
    if isinstance(texts, (str, bytes)):
        raise TypeError(f"{name} must be a list of texts, not one text")
    if not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be a list of texts, got {type(texts).__name__}")
    items = list(texts)
    if not all(issubclass(kind, Iterable) for kind in set(map(type, items))):
        for index, item in enumerate(items):
            check_text(f"{name}[{index}]", item)
    return items


def as_aligned_list(name: str, texts: Iterable[Any]) -> list[Any]:
    """As `as_list`, where each item must meet its partner: a dict would give its keys, and a set has no order."""
    if type(texts) is list and are_strings(texts):  # the usual case, which is quick to see
        return texts
    if isinstance(texts, (Mapping, Set)):
        raise TypeError(f"{name} must be a list of texts, got {type(texts).__name__}")
    return as_list(name, texts)


def are_strings(texts: list[Any]) -> bool:
    """Whether each is `str` or `bytes`."""
    kinds = set(map(type, texts))
    return kinds == {str} or all(issubclass(kind, (str, bytes)) for kind in kinds)


def check_strings(name: str, texts: list[Any]) -> list[Any]:
    """Refuses the first that is not `str` or `bytes`."""
    if not are_strings(texts):
        index = next(index for index, text in enumerate(texts) if not isinstance(text, (str, bytes)))
        raise TypeError(f"{name}[{index}] must be text, got {type(texts[index]).__name__}")
    return texts
