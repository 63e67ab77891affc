"""Optional dependencies."""

import importlib
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def _requirements(extra: str) -> list[str]:
    from importlib import metadata  # slow to import

    try:
        declared = [line.partition(";") for line in metadata.requires("pygraphnlp") or []]
    except metadata.PackageNotFoundError:
        return []
    return [requirement.strip() for requirement, _, marker in declared if f'extra == "{extra}"' in marker]


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports, to say what to install when one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        # Never by this project's own name: it is not on PyPI, so pip could fetch somebody else's package.
        advice = f"In a clone, run `pip install -e '.[{extra}]'`."
        if requirements := _requirements(extra):
            advice += f" Without one, run `pip install {shlex.join(requirements)}`."
        raise ImportError(f"this needs the `{extra}` extra ({error}). {advice}") from error


def lazy_names(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for a package with names that need the `models` extra, and are slow to import."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with needs_extra("models"):
            return getattr(importlib.import_module(modules[name], package), name)

    return find
