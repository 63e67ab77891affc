"""Reading text files. This needs only the base install."""

import math
import re
from pathlib import Path

import charset_normalizer

MOST_BYTES = 5_000_000
LONGEST_LINE = 20_000_000
"""In bytes."""

# In order of preference. Among all the code pages, a short file is often taken for Polish or Chinese.
_UNICODE = ["ascii", "utf_8", "utf_32", "utf_16"]
_WESTERN = ["cp1252", "latin_1"]
# By charset-normalizer's measure, Western text stays under this, and Russian or Chinese read as Western does not.
_MOST_CHAOS = 1.0
_UTF8_SEQUENCE = re.compile(rb"\xef\xbb\xbf|\xe2\x80[\x80-\xbf]|\xc3[\xa0-\xbf]")

_AS_TABLE, _AS_TEXT = "save it as CSV", "save it as plain text"
# What a file starts with, the ZIP member that tells more, the format, and what to do about it.
_OTHER_FORMATS = [
    (b"PK\3\4", b"xl/workbook", "an Excel workbook (xlsx)", _AS_TABLE),
    (b"PK\3\4", b"word/document", "a Word document (docx)", _AS_TEXT),
    (b"PK\3\4", b"opendocument.spreadsheet", "an OpenDocument spreadsheet (ods)", _AS_TABLE),
    (b"PK\3\4", b"opendocument.text", "an OpenDocument text (odt)", _AS_TEXT),
    (b"PK\3\4", b"", "a ZIP archive", "unpack it"),
    (b"\xd0\xcf\x11\xe0", b"", "an old Excel or Word file (xls or doc)", "save it as CSV or plain text"),
    (b"%PDF-", b"", "a PDF", "copy its text into a plain text file"),
    (b"{\\rtf", b"", "rich text (RTF)", _AS_TEXT),
    (b"PAR1\x15", b"", "a Parquet file", "export it as JSON lines"),
    (b"\x1f\x8b", b"", "compressed with gzip", "unpack it"),
]


def read_bytes(path: Path, most_bytes: int) -> bytearray:
    """A file's content. One over the limit is refused unread; a pipe has no size, and is read up to the limit.

    Args:
        path: A file or a pipe.
        most_bytes: The limit.

    Returns:
        All of its bytes.
    """
    content, size = bytearray(), path.stat().st_size
    with path.open("rb") as file:
        while max(size, len(content)) <= most_bytes:
            if not (chunk := file.read(2**20)):
                return content
            content += chunk
            if len(content) > LONGEST_LINE and all(content.rfind(end, -LONGEST_LINE) < 0 for end in b"\n\r"):
                raise ValueError(f"{path} has a line over the limit of {LONGEST_LINE:,} bytes")
    raise ValueError(f"{path} is over the limit of {most_bytes:,} bytes")


def read_exact_text(path: Path, most_bytes: int) -> tuple[str, bool]:
    """A text file with its own line ends, for offsets to count.

    Args:
        path: A file in UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark.
        most_bytes: The largest size to accept.

    Returns:
        The text after any byte-order mark, and whether there was one.
    """
    content = read_bytes(path, most_bytes)
    for start, member, name, advice in _OTHER_FORMATS:
        if content.startswith(start) and member in content:
            raise ValueError(f"{path} is {name}: {advice}")
    encodings = _UNICODE + _WESTERN
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    reading = min(readings, key=lambda one: encodings.index(one.encoding))
    text = str(reading)
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text (it holds NUL bytes): save it as UTF-8")
    if reading.encoding in _WESTERN and _UTF8_SEQUENCE.search(content):
        raise ValueError(f"{path} mixes UTF-8 with another encoding, or is cut short: save it again as UTF-8")
    if reading.encoding in _WESTERN and reading.chaos > _MOST_CHAOS:
        raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8")
    return text, reading.bom


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    """A text file, however an editor or a spreadsheet saved it.

    Args:
        path: A file in an encoding that `read_exact_text` takes.
        most_bytes: The largest size to accept.

    Returns:
        The text, with a line feed for each line end, and without the byte-order marks of files joined end to end.
    """
    text, _ = read_exact_text(path, most_bytes)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
