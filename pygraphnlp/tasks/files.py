"""Reading text files."""

from pathlib import Path

MOST_BYTES = 5_000_000
LONGEST_LINE = 20_000_000
"""In bytes."""


def read_bytes(path: Path, most_bytes: int) -> bytearray:
    """A file over the limit is refused unread. A pipe has no size, and is read up to the limit."""
    content, size = bytearray(), path.stat().st_size
    with path.open("rb") as file:
        while max(size, len(content)) <= most_bytes:
            if not (chunk := file.read(2**20)):
                return content
            content += chunk
            if len(content) > LONGEST_LINE and all(content.rfind(end, -LONGEST_LINE) < 0 for end in b"\n\r"):
                raise ValueError(f"{path} has a line over the limit of {LONGEST_LINE:,} bytes")
    raise ValueError(f"{path} is over the limit of {most_bytes:,} bytes")


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    content = read_bytes(path, most_bytes)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text (it holds NUL bytes): save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
