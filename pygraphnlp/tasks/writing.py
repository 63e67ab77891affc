"""Writing files so that a failure loses nothing. This needs only the base install."""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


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
        message = f"cannot write {path}: {error.strerror or error}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None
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
    """Whatever interrupts this, `path` holds either what it held before or all of `content`."""
    with draft_of(path) as draft:
        draft.write_bytes(content)
        publish(draft, path)


def check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    """Refuses, before the slow work, an output that cannot be written or that would replace an input.

    Args:
        outputs: The files to write, with None for each that the user did not ask for.
        inputs: The files that are read.
    """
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
    """Writes `text` as UTF-8 to a path that the user named, which may be a link, a pipe or /dev/stdout."""
    content = text.encode(errors="replace")  # JSON input may hold lone surrogates
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
    else:
        write_atomically(path.resolve() if path.is_symlink() else path, content)


@contextmanager
def results_to(path: Path, header: str = "") -> Iterator[Callable[[str], None]]:
    """Writes results as they finish, so that an interruption loses none of them.

    They go to `path` with ".partial" added, which becomes `path` at the end, so a file called `path` is always whole.
    Whatever interrupts the work gains a note that says where the finished results are.

    Args:
        path: A file, a link, a pipe or /dev/stdout.
        header: Written first.

    Yields:
        A function that writes the text of one result.
    """
    is_stream = _is_stream(path)
    target = path.resolve() if path.is_symlink() and not is_stream else path
    draft = path if is_stream else _unused_name(target)
    count = size = 0

    def append(text: str) -> None:
        nonlocal size
        content = text.encode(errors="replace")
        rest = memoryview(content)
        while rest:
            rest = rest[file.write(rest) :]
        size += len(content)

    def write(text: str) -> None:
        nonlocal count
        append(text)
        count += 1

    with draft.open("ab" if is_stream else "xb", buffering=0) as file:
        if is_stream:
            append(header)
            yield write
            return
        try:
            if target.exists():
                shutil.copymode(target, draft)
            append(header)
            yield write
        except BaseException as error:
            file.truncate(size)  # a full disk leaves half a result
            if count:
                error.add_note(
                    f"the first {count:,} results are in {draft}" if count > 1 else f"one result is in {draft}"
                )
            else:
                draft.unlink()
            raise
    publish(draft, target)


@contextmanager
def json_lines_to(path: Path) -> Iterator[Callable[[Any], None]]:
    """`results_to`, with a function that writes each result as a line of JSON."""
    with results_to(path) as write:
        yield lambda result: write(json.dumps(result) + "\n")


def _unused_name(path: Path) -> Path:
    """What an earlier run kept is not overwritten."""
    names = (path.with_name(f"{path.name[:200]}.partial{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def _is_stream(path: Path) -> bool:
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
