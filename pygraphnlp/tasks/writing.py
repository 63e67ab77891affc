"""Writing files so that a failure loses nothing. This needs only the base install."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A temporary name on the disk of `path`, to be passed to `publish`.

    It lies in a folder of its own, as some writers make further temporary files. What a killed process left
    there is cleared by the next one.
    """
    folder = path.with_name(f".{path.name[:50]}.partial")
    try:
        if folder.is_file():
            folder.unlink()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder / path.name
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Whatever interrupts this, `path` holds either what it held before or all of `draft`."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def write_atomically(path: Path, content: bytes) -> None:
    with draft_of(path) as draft:
        draft.write_bytes(content)
        publish(draft, path)


def check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    """Before the slow work, so that it is not lost, and so that no input is overwritten."""
    taken = list(inputs)
    for path in filter(None, outputs):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: name a file, in a folder that exists")
        if _is_stream(path):
            continue
        if any(_same_file(path, other) for other in taken):
            raise ValueError(f"{path} is named twice, and writing it would lose what it holds")
        if not os.access(path.resolve().parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise PermissionError(f"cannot write {path}: it or its folder is read-only")
        taken.append(path)


def write_output(path: Path, text: str) -> None:
    """To a path that the user named, which may be a link, a pipe or /dev/stdout."""
    content = text.encode(errors="replace")  # JSON input may hold lone surrogates
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
    else:
        write_atomically(path.resolve() if path.is_symlink() else path, content)


def _is_stream(path: Path) -> bool:
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
