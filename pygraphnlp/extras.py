"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports, to say what to install when one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs the `{extra}` extra ({error}). Run `pip install 'pygraphnlp[{extra}]'`, "
            f"or in a checkout `pip install -e '.[{extra}]'`."
        ) from error
