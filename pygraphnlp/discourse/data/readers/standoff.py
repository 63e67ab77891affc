"""The raw text that PDTB 3's character spans point into, and whether they fit it."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from ....tasks.files import read_exact_text
from .folders import ANNOTATION_FOLDERS
from .request import MOST_BYTES

Span = tuple[int, int]
_Boundary = tuple[int, bool]  # an offset, and whether a span starts there

_SHIFTS = (-3, -2, -1, 1, 2, 3)
# People now and then select a stray space, but not at this many boundaries in a row, and all to one side.
_BOUNDARIES_THAT_PROVE_A_SHIFT = 4


def raw_text(gold: Path, spans: Iterable[Span]) -> str:
    """The text of an annotation file, refused if it has changed since it was annotated.

    Args:
        gold: A pipe file in `gold/SS`.
        spans: All of its spans.

    Returns:
        The text with its own line ends, after a space if the spans count its byte-order mark.
    """
    path = _raw_path(gold)
    text, has_mark = read_exact_text(path, MOST_BYTES)
    boundaries = sorted({boundary for start, end in spans for boundary in ((start, True), (end, False))})
    if has_mark and sum(_misfits(" " + text, boundaries)) < sum(_misfits(text, boundaries)):
        text = " " + text
    advice = "use the text as it was released"
    if sum(_cuts_word(text, offset) for offset, _ in boundaries) > 1 + len(boundaries) // 10:
        raise ValueError(f"the spans in {gold} cut through the words of {path}, as if it were shifted: {advice}")
    if shift := _shift(text, boundaries):
        raise ValueError(f"{path} is shifted by {shift:+} from the spans in {gold}, which count characters: {advice}")
    return text


def _raw_path(gold: Path) -> Path:
    parts = list(gold.absolute().parts)
    depth = next((depth for depth in (3, 2) if len(parts) > depth and parts[-depth] in ANNOTATION_FOLDERS), None)
    if depth is None:
        raise FileNotFoundError(f"{gold} is a PDTB 3 file, so it must lie in gold/SS, with its text in raw/SS")
    parts[-depth] = "raw"
    path = Path(*parts)
    for name in (path.name, path.stem, f"{path.stem}.txt"):
        if path.with_name(name).is_file():
            return path.with_name(name)
    raise FileNotFoundError(f"{gold} needs its text, {path}, which is missing")


def _cuts_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()


def _misfits(text: str, boundaries: Sequence[_Boundary], shift: int = 0) -> list[bool]:
    """A span neither cuts a word, nor starts or ends with white space."""

    def is_misfit(offset: int, is_start: bool) -> bool:
        inside = offset if is_start else offset - 1
        return not 0 <= inside < len(text) or text[inside].isspace() or _cuts_word(text, offset)

    return [is_misfit(offset + shift, is_start) for offset, is_start in boundaries]


def _shift(text: str, boundaries: Sequence[_Boundary]) -> int:
    """By how much the spans from some point on would fit the text better, or 0."""
    backwards = boundaries[::-1]
    misfits = _misfits(text, backwards)
    if not any(misfits):
        return 0

    def gain(shift: int) -> int:
        mended = (old - new for old, new in zip(misfits, _misfits(text, backwards, shift), strict=True))
        return max(itertools.accumulate(mended))

    best = max(_SHIFTS, key=gain)
    enough = min(_BOUNDARIES_THAT_PROVE_A_SHIFT, max(2, len(boundaries) // 2))
    return best if gain(best) >= enough else 0
