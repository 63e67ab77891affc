"""Line breaks as the writer meant them: wrapping is undone, and lost breaks are put back."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from .edits import Edit
from .markdown import rigid_lines

_BULLETS = "•●○◦▪■□◆◇►▶➢➤‣⁃∙·\uf0b7\uf0a7"  # the last two are Word's, in its symbol fonts
_NUMBER = r"\d{1,2}(?:\.\d{1,2}){0,2}"
_TAG = rf"(?:[A-Z]{{1,2}}|Re|Weakness|Question|Comment|Concern|Point|Answer|Response|Reply)[ -]?#?{_NUMBER}[a-z]?"
_TAGS = rf"{_TAG}(?: ?(?:[&,/+-]|and) ?(?:{_TAG}|{_NUMBER})){{0,5}}"
_ORDINAL = rf"(?:\(?(?:{_NUMBER}|[a-z]|[ivx]{{2,4}})[.-]?\)[.:]?|{_NUMBER}[.:]|\d{{1,2}}\.\d{{1,2}}(?= [A-Z]))"
_ITEM = rf"(?:\*\*|__)?(?:{_ORDINAL}|[(\[]?{_TAGS}[.:)\]]|\*\*{_TAGS})[*_:.]{{0,3}}(?=\s|$|[A-Z][a-z])"
_SECTION = (
    r"(?:\*\*)?(?:Summary|Strengths?|Weakness(?:es)?|Pros|Cons|Positives|Negatives|Ans|Questions?|Typos|References|Limitations|Concerns"
    r"|(?:Minor|Major|Detailed|Other)(?: [A-Za-z]+)?|Comments?|(?:Authors?'? )?(?:[Rr]esponse|[Rr]eply)|Answer|[QA])"
    r"(?:\*\*)?:"
)
_MARK = re.compile(
    rf"[{_BULLETS}]|[-*+–—]+(?:\s|(?=[A-Za-z\"“]))(?<!\*)|[#|=_>]|&gt;|o\s\s|{_ITEM}|{_SECTION}|\[\w{{1,3}}\]\s"
    r"|(?:[A-Za-z]|[ivxIVX]{2,4})[.)]\s|\\(?:item|noindent|begin|end|[vh]space|(?:sub)*section|paragraph)\b|%"
)
_QUOTE_MARKS = re.compile(r"(?:(?:>|&gt;)\s*)*")
_CLOSERS = r"[\"'”’*_)\]}]{0,4}"
_FINISHED = re.compile(rf"[.?!:]{_CLOSERS}$")
_CLOSED = re.compile(r"(?:\\\\|\\(?:begin|end|[vh]space\*?|(?:sub)*section\*?)\{[^{}]*\}|^\s*%.*|^\s*\|.*\|)$")
_DANGLING = re.compile(
    r"(?:(?<![\w-])(?:a|an|the|of|to|in|on|for|with|by|from|at|as|and|or|but|that|which|than|is|are|was|were|be|not|we"
    r"|our|their|its|[Ee]\.g\.|[Ii]\.e\.|cf\.|vs\.|Figs?\.|Eqs?\.|Sec\.|Thm\.|Alg\.|Table|Figure|Section|Equation)|[(=])$"
)
OPENERS = (
    "We|The|This|These|That|It|In|I|Our|There|However|Also|As|For|If|Please|Thank|Thanks|To|How|What|Why|Is|Are|Can"
    "|Could|Would|Do|Does|Moreover|Furthermore|Thus|Therefore|Note|But|While|When|Although|They|You|No|Yes|See"
)
"""Words that have a capital only where they open a sentence."""
_OPENER = re.compile(rf"(?!I\b)(?:{OPENERS})\b")
_QUESTION = re.compile(rf"\W*{_TAG}")
_ANSWER = re.compile(r"(?:we|yes|done|fixed|thanks?)\b")
_PROSE_PUNCTUATION = re.compile(r"[.,;]$|[.?!] [A-Z]")

_WIDTHS = range(30, 200)
"""Of wrapped text, in characters."""
_RAGGED = 1.3
"""How much longer than a typical wrapped line another may be: a font's letters differ in width."""


def unwrapping(text: str) -> Iterator[Edit]:
    """Joins the lines that were only wrapped. A quotation's lines lose their further `>` marks."""
    if "\n" not in text:
        return
    lines, rigid = text.split("\n"), rigid_lines(text)
    filled = [line.rstrip() for line in lines]
    breaks = [
        index
        for index in range(len(lines) - 1)
        if filled[index] and filled[index + 1] and not rigid & {index, index + 1} and not _CLOSED.search(filled[index])
    ]
    sure = {index for index in breaks if _breaks_a_sentence(filled[index], filled[index + 1])}
    sure -= _unmarked_items(filled, sure)
    full = _full_lines(filled, breaks, sure)
    openers = {_shape(line) for index, line in enumerate(filled) if index - 1 not in full}
    wraps = sure | {index for index in full if not _opens_a_block(filled[index], filled[index + 1], openers)}
    start = 0
    for index, line in enumerate(lines):
        if index in wraps:
            skipped = len(filled[index + 1]) - len(_body(filled[index + 1]))
            hyphenated = line.endswith("-") and line[-2:-1].isalnum()
            yield Edit(start + len(filled[index]), start + len(line) + 1 + skipped, "" if hyphenated else " ")
        start += len(line) + 1


def _body(line: str) -> str:
    return _QUOTE_MARKS.sub("", line.lstrip(), count=1)


def _is_quoted(line: str) -> bool:
    return line.lstrip().startswith((">", "&gt;"))


def _shape(line: str) -> str | None:
    """What the marks of one list have in common."""
    mark = _MARK.match(_body(line))
    return re.sub(r"\w+", "0", mark[0].strip()) if mark else None


def _breaks_a_sentence(line: str, following: str) -> bool:
    body = _body(following)
    if not body or _MARK.match(body) or line.lstrip().startswith("#") or _is_quoted(following) > _is_quoted(line):
        return False
    if _DANGLING.search(line[-12:]):
        return not _OPENER.match(body)
    is_answer = _QUESTION.match(line) and _ANSWER.match(body)
    return body[0].islower() and not _FINISHED.search(line[-5:]) and not is_answer


def _unmarked_items(lines: Sequence[str], sure: set[int]) -> set[int]:
    """Those of the `sure` breaks that part the items of a list in lower case, with no marks and no full stops."""
    items: set[int] = set()
    for first in sure.difference(index + 1 for index in sure):
        last = first
        while last in sure:
            last += 1
        run = lines[first : last + 1]
        if _MARK.match(run[0].lstrip()) or any(_PROSE_PUNCTUATION.search(line) for line in run):
            continue
        if any(_DANGLING.search(line[-12:]) for line in run) or (run[0][0].isupper() and _FINISHED.search(run[-1])):
            continue
        width = max(map(len, run))
        if width not in _WIDTHS or any(_with_next_word(*pair) <= width for pair in itertools.pairwise(run)):
            items.update(range(first, last))
    return items


def _with_next_word(line: str, following: str) -> int:
    return len(line) + 1 + len(_body(following).partition(" ")[0])


def _full_lines(lines: Sequence[str], breaks: Sequence[int], sure: set[int]) -> set[int]:
    """If the text was wrapped to a width, the `breaks` at which the next word would not have fitted."""
    wrapped = [index for index in sure if len(lines[index]) in _WIDTHS]
    if not wrapped:
        return set()
    longest = _RAGGED * statistics.median(len(lines[index]) for index in wrapped)
    width = max(len(line) for line in lines if len(line) <= longest)
    needed = {index: _with_next_word(lines[index], lines[index + 1]) for index in breaks}
    overflows = sorted(needed[index] for index in wrapped)
    too_long = sum(len(line) > longest and " " in line.strip() for line in lines)
    if too_long > len(wrapped) or overflows[len(overflows) // 2] <= 0.95 * width:
        return set()  # a few stray breaks
    width = min(width, overflows[len(overflows) // 10] - 1)
    return {index for index in breaks if needed[index] > width and len(lines[index]) <= longest} | {
        index for index in breaks if len(lines[index]) > longest and " " not in lines[index].strip()
    }


def _opens_a_block(line: str, following: str, openers: set[str | None]) -> bool:
    """After a full line, a mark may have been wrapped to the front. It counts if others like it open lines."""
    if not _body(following) or (_is_quoted(following) and not _is_quoted(line)):
        return True
    shape = _shape(following)
    if shape is None:
        return line.lstrip().startswith("#") and bool(_body(following)[0].isupper())
    return not _DANGLING.search(line[-12:]) and (shape in openers or bool(_FINISHED.search(line[-5:])))


_AFTER_A_SENTENCE = re.compile(rf"[.?!]{_CLOSERS}( +)(?={_ITEM} ?\S|[{_BULLETS}]|[-–*+] ?[A-Z][a-z ]|#+ )")
# Where every break is lost, weaker signs of one count too.
_AFTER_A_STOP = "|".join(
    [
        rf"(?<![:*] ){_ITEM} ?\S",
        r"\(?[1ai][.)] ",  # a list's first item, after a colon too
        r"[-–*+>]+ |&gt;|\| |[-–>]+[\"“A-Za-z]",
        r"(?<!\*\* )\*\*\w",
        r"\[\d\d?\] [A-Z]\w*[.,]",  # a reference
    ]
)
_ANYWHERE = "|".join(
    [
        rf"[{_BULLETS}] ?[A-Za-z]{{2}}",
        r"(?<![->] )(?:[-–*+>]|&gt;) [A-Z][a-z]* [a-z]",
        r"-[A-Z][a-z]+ [a-z]",
        r"##+ |[-=_*]{4}|(?<=\| )\|",  # a heading, a rule, a table's next row
        rf"(?<!Author )(?<!Our )(?<!Minor ){_SECTION}",
        rf"(?<=[a-z]{{4}} )(?:\*\*)?[WQAC]{_NUMBER}(?::(?:\*\*)? |\.(?:\*\*)? [A-Z])",
    ]
)
_LOST = (
    re.compile(rf"[.?!:]{_CLOSERS}(\s++)(?={_AFTER_A_STOP})"),
    re.compile(rf"(?<!\s)(\s++)(?={_ANYWHERE})"),
    re.compile(r"(?:[-=_*]{4}|[\"”]:|## (?:Summary|Strengths|Weaknesses|Questions|Limitations))(\s++)(?=[^a-z])"),
    # The breaks were dropped, with no space in their place.
    re.compile(
        rf"[.?!:](?<=[a-z)]{{2}}.)()(?=(?:[A-Z][a-z]+|I|A),? |{_SECTION}|{_ITEM} ?[A-Z]|[-*{_BULLETS}>] ?[A-Z])"
    ),
)
_NUMBERED = re.compile(r"(?<!\S)\(?(\d{1,2}|[a-z]|[ivx]{2,4})[.)] (?=(?P<capital>[A-Z*\"“])?)")
_SUCCESSORS = {
    first: second
    for series in ([*map(str, range(1, 100))], "abcdefgh", "i ii iii iv v vi vii viii ix x".split())  # noqa: SIM905
    for first, second in itertools.pairwise(series)
}
_REFERENCE = re.compile(r"(?i)(?:table|figure|fig|section|equation|eq|lemma|theorem|algorithm|page|line|and)s?\W? $")
_WIDE_GAP = re.compile(r"(?<=\S)(\s{2,})(?=[^a-z\s])")
_NARROW_GAP = re.compile(r"[a-z][.?!] [A-Z]")
_FLAT_LINE = 1_000
"""Text has lost its line breaks if it has none, or if its lines average more characters than this."""


def restoring(masked: str) -> Iterator[Edit]:
    """Breaks the line before each list item that follows a sentence, and in flat text, wherever a break shows.

    Args:
        masked: The text, with its formulas and the full stops of its abbreviations hidden.
    """
    lines = [line for line in masked.split("\n") if line.strip()]
    flat = len(lines) == 1 or len(masked) > _FLAT_LINE * len(lines)
    gaps = [match.span(1) for match in _AFTER_A_SENTENCE.finditer(masked)]
    if flat:
        gaps += [match.span(1) for pattern in _LOST for match in pattern.finditer(masked)]
        gaps += _before_next_numbers(masked)
        wide = [match.span(1) for match in _WIDE_GAP.finditer(masked)]
        if len(wide) < 5 or len(wide) < 2 * len(_NARROW_GAP.findall(masked)):  # some type two after every sentence
            gaps += wide
    for start, end in set(gaps):
        line = masked[max(start - 24, 0) : start].rpartition("\n")[2]
        if "\n" not in masked[start:end] and not (len(line) < 24 and is_label(line)):
            yield Edit(start, end, "\n\n" if flat else "\n")


def _before_next_numbers(masked: str) -> Iterator[tuple[int, int]]:
    """The gaps before "2." and "3.", once there has been a "1.", though no sentence ends at them."""
    expected = None
    for match in _NUMBERED.finditer(masked):
        start = match.start()
        if match[1] in (expected, "1", "a", "i") and not _REFERENCE.search(masked[max(start - 12, 0) : start]):
            if match[1] == expected and match["capital"]:
                yield start - 1, start
            expected = _SUCCESSORS.get(match[1])


_LABEL = re.compile(
    rf"[\W\d_]{{0,12}}(?:(?:[A-Za-z]|[ivx]{{2,4}})[\W\d_]{{1,12}}"
    rf"|(?:Re:? |(?:Response|Reply|Answer) to )?{_TAGS}[\W_]{{0,6}})?"
)


def is_label(text: str) -> bool:
    """Whether `text` is only a list's mark, such as "1.", "(iii)" or "**W1 & W3.**", which joins what follows."""
    return bool(_LABEL.fullmatch(text))
