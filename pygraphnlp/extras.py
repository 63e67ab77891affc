"""Optional dependencies."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager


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
