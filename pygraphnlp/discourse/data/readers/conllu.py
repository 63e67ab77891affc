"""Dependency trees in CoNLL-U. Only forms, heads and MISC are read, at a fraction of a full parser's cost."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....tasks.files import read_text
from ....tasks.records import Line, paragraphs
from ..relations import Parse, Relation
from .request import MOST_BYTES

_NEW_DOCUMENT = re.compile(r"#\s*newdoc(?:[ _]id)?\s*=(.*)")
_NOT_A_WORD = re.compile(r"[0-9]{1,9}(?:-([0-9]{1,9})|\.[0-9]+)")


@dataclass
class Trees:
    """One sentence or more. `heads` index `words`; -1 marks a root, and None a word that was not parsed."""

    line: int
    document: str | None = None
    words: list[str] = field(default_factory=list)
    heads: list[int | None] = field(default_factory=list)
    misc: list[str] = field(default_factory=list)

    def extend(self, other: "Trees") -> None:
        """Appends the words of `other`."""
        self.heads += [head if head is None or head < 0 else head + len(self.words) for head in other.heads]
        self.words += other.words
        self.misc += other.misc

    def parse(self, indices: Sequence[int]) -> Parse:
        """Of those words alone."""
        if any(self.heads[index] is None for index in indices):
            raise ValueError("its words have no heads in the CoNLL-U file: run a dependency parser")
        places: dict[int | None, int] = {index: place for place, index in enumerate(indices)}
        return Parse(tuple(self.words[i] for i in indices), tuple(places.get(self.heads[i], -1) for i in indices))


def spelling(pieces: Iterable[str]) -> str:
    """The text without its white space, which tokenisers move."""
    return "".join("".join(pieces).split())


def beside(path: Path, needed: bool = True) -> Path:
    """The CoNLL-U file of `path`, which must exist if it is `needed`."""
    sibling = path.with_suffix(".conllu")
    if needed and not sibling.is_file():
        raise FileNotFoundError(f"the parses of {path} must be in {sibling}, which is missing")
    return sibling


def _sentence(path: Path, lines: list[Line]) -> tuple[Trees, str]:
    trees, tokens, covered = Trees(lines[0][0]), [], 0
    for number, line in lines:
        if line[0] == "#":
            if match := _NEW_DOCUMENT.match(line):
                trees.document = match[1].strip()
            continue
        cells = line.rstrip().split("\t", 10)
        if len(cells) != 10:
            raise ValueError(f"{path}, line {number}: expected the ten tab-separated columns of CoNLL-U")
        if cells[0] == str(len(trees.words) + 1):
            if cells[6] != "_" and not (cells[6].isdecimal() and len(cells[6]) < 10):
                raise ValueError(f"{path}, line {number}: the head must be a word's number, not {cells[6][:40]!r}")
            trees.words.append(cells[1])
            trees.heads.append(None if cells[6] == "_" else int(cells[6]) - 1)
            trees.misc.append(cells[9])
            if len(trees.words) > covered:
                tokens.append(cells[1])
        elif not (match := _NOT_A_WORD.fullmatch(cells[0])):
            raise ValueError(f"{path}, line {number}: expected word {len(trees.words) + 1}, found {cells[0][:40]!r}")
        elif match[1]:  # the text spells this token, and not its words
            tokens.append(cells[1])
            covered = int(match[1])
    if any(head is not None and head >= len(trees.words) for head in trees.heads):
        raise ValueError(f"{path}, line {trees.line}: a head lies past the end of this sentence")
    return trees, spelling(tokens)


def sentences(path: Path, text: str) -> Iterator[tuple[Trees, str]]:
    """Each with the `spelling` of its text."""
    return (_sentence(path, lines) for lines in paragraphs(path, text))


def documents(path: Path, text: str) -> dict[str | None, Trees]:
    """The sentences under each `# newdoc id`, joined. Those before the first are under None."""
    found: dict[str | None, Trees] = {}
    name = None
    for sentence, _ in sentences(path, text):
        if sentence.document in found and sentence.document is not None:
            raise ValueError(f"{path}, line {sentence.line}: a second document is called {sentence.document}")
        name = sentence.document or name
        if sentence.words or sentence.document:
            found.setdefault(name, Trees(sentence.line, name)).extend(sentence)
    return found


def with_parses(path: Path, relations: Iterable[Relation]) -> Iterator[Relation]:
    """From the file beside `path`, whose sentences spell arg1 and then arg2 of each relation."""
    sibling = beside(path)
    remaining = (sentence for sentence in sentences(sibling, read_text(sibling, MOST_BYTES)) if sentence[0].words)

    def parse(argument: str, where: str) -> Parse:
        trees, wanted, done = Trees(0), spelling([argument]), 0
        while done < len(wanted):
            sentence, spelt = next(remaining, (None, ""))
            if sentence is None:
                raise ValueError(f"{sibling} ends before {where}")
            if not wanted.startswith(spelt, done):
                raise ValueError(
                    f"{sibling}, line {sentence.line}: the sentence {' '.join(sentence.words)[:60]!r} does not "
                    f"continue {where}. Parse each argument by itself, in order."
                )
            if None in sentence.heads:
                raise ValueError(f"{sibling}, line {sentence.line}: this sentence has no heads")
            trees.extend(sentence)
            done += len(spelt)
        return trees.parse(range(len(trees.words)))

    for relation in relations:
        first = parse(relation.arg1, f"arg1 of {relation.source}")
        yield dataclasses.replace(relation, parses=(first, parse(relation.arg2, f"arg2 of {relation.source}")))
    if extra := next(remaining, None):
        raise ValueError(f"{sibling}, line {extra[0].line}: there are more sentences than {path} has arguments")
