"""Turning LaTeX's prose commands into Markdown. Formulas stay as they are."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .edits import Edit, Edited
from .markdown import mask_verbatim

_AROUND = {
    **dict.fromkeys(("textbf", "underline"), ("**", "**")),
    **dict.fromkeys(("textit", "emph", "textsl"), ("*", "*")),
    **dict.fromkeys(("section", "subsection", "subsubsection", "title"), ("\n\n## ", "\n\n")),
    **dict.fromkeys(("cite", "citep", "citet"), ("[", "]")),
    **dict.fromkeys(("eqref", "footnote"), ("(", ")")),
    "paragraph": ("\n\n**", "** "),
}
_BREAKS = {"\\": "\v", "newline": "\v", "linebreak": "\v", "par": "\n\n"}
_LAYOUT = ("vspace", "hspace", "color", "label", "setlength", "includegraphics", "newcommand", "renewcommand")
_ARGUMENTS = {"textcolor": "[{{", "color": "[{", "href": "{{", "paragraph": "*[{", "vspace": "*{", "hspace": "*{"}
_QUOTATIONS = ("quotation", "displayquote")
# What letters' own commands and environments are commonly called.
_REVIEWERS_WORDS = re.compile(
    r"(?i)(?:rev(?:iewer)?|referee|r)?(?:comm?(?:ent)?|point|question|quote)|reviewer|referee|rc"
)
_AUTHORS_WORDS = re.compile(r"(?i)(?:authors?|auth|our)?(?:resp(?:onse)?|reply|ans(?:wer)?)|ar")
_FORMULAS = ("equation", "align", "gather", "multline", "eqnarray", "displaymath")

_COMMAND = re.compile(
    rf"\\(?:(?:{'|'.join([*_AROUND, *_LAYOUT])}|text[a-z]+|begin|ref|url)\*?[{{\[]"
    r"|[A-Za-z]+\{[^{}\s]+ [^{}\s]+ [a-z]"  # a writer's own command, around prose
    r"|(?:noindent|item|newline|par|bf|it|em|(?:big|med|small)skip)\b)"
)
_PERCENT_SIGN = re.compile(r"(?m)^[ \t]*%.*|\\.|%$|(?P<sign>%)")
_GAP = re.compile(r"(?<!\s)[ \t]*+[\n\v]\s*")


def latex_to_markdown(text: str) -> list[Edited]:
    """The steps that take `text` to Markdown: none, unless it has LaTeX's commands outside formulas and code."""
    if not _COMMAND.search(text) or not _COMMAND.search(masked := mask_verbatim(text)):
        return []
    from pylatexenc.latexwalker import LatexWalker

    # What is left of these signs was meant as itself, in text that is only partly LaTeX.
    masked = re.sub(r"(?<!\\)\$", "X", masked)
    if "\\begin{document}" in masked:
        masked = re.sub(r"(?<=\d)%", "X", masked)
    else:
        masked = _PERCENT_SIGN.sub(lambda match: "X" if match["sign"] else match[0], masked)
    try:
        nodes = LatexWalker(masked, _libraries()[0], tolerant_parsing=True).get_latex_nodes()[0]
        converted = Edited(text, _edits(nodes, masked))
    except RecursionError:
        raise ValueError("the text's LaTeX braces are nested too deeply: is a closing one missing?") from None
    # Commands that only made space leave more of it than a writer of plain text would.
    gaps = _GAP.finditer(converted.text)
    tidied = (Edit(*gap.span(), "\n\n" if gap[0].count("\n") > 1 else "\n") for gap in gaps)
    return [converted, Edited(converted.text, tidied)]


@functools.cache
def _libraries() -> tuple[Any, Any]:
    from pylatexenc import latex2text, latexwalker, macrospec

    context = latexwalker.get_default_latex_context_db()
    arguments = dict.fromkeys(("underline", "textsl", "title"), "{") | {"setlength": "{{"} | _ARGUMENTS
    macros = [macrospec.MacroSpec(name, signature) for name, signature in arguments.items()]
    lists = [macrospec.EnvironmentSpec(name, "[") for name in ("itemize", "enumerate", "description")]
    context.add_context_category("prose", macros=macros, environments=lists, prepend=True)
    return context, latex2text.LatexNodes2Text(strict_latex_spaces=True)


def _edits(nodes: Sequence[Any], text: str, numbered: bool = False) -> Iterator[Edit]:
    from pylatexenc import latexwalker

    items = 0
    for node in filter(None, nodes):
        start, end = node.pos, node.pos + node.len
        if isinstance(node, latexwalker.LatexCommentNode):
            yield Edit(start, start + 1 + len(node.comment), "")
        elif isinstance(node, latexwalker.LatexGroupNode):
            yield from _unwrap(start, end, node.nodelist, text)
        elif isinstance(node, latexwalker.LatexSpecialsNode):
            if node.specials_chars in ("~", "``", "''"):
                yield Edit(start, end, " " if node.specials_chars == "~" else '"')
        elif isinstance(node, latexwalker.LatexEnvironmentNode):
            yield from _environment(node, text)
        elif isinstance(node, latexwalker.LatexMacroNode):
            items += node.macroname == "item"
            yield from _macro(node, text, f"{items}." if numbered else "-")


def _unwrap(
    start: int, end: int, inner: Sequence[Any], text: str, around: tuple[str, str] = ("", ""), numbered: bool = False
) -> Iterator[Edit]:
    """Puts `around` in the place of all of `[start:end]` that lies outside the `inner` nodes."""
    if not inner:
        yield Edit(start, end, "")
        return
    first, last = inner[0].pos, inner[-1].pos + inner[-1].len
    body = text[first:last]
    if around[0] and body.strip():  # Markdown's marks must touch their text
        first, last = last - len(body.lstrip()), first + len(body.rstrip())
    yield Edit(start, first, around[0])
    yield from _edits(inner, text, numbered)
    yield Edit(last, end, around[1] + " " * (around[1].endswith("*") and body[-1:].isspace()))


def _environment(node: Any, text: str) -> Iterator[Edit]:
    name, start, end = node.environmentname.rstrip("*"), node.pos, node.pos + node.len
    if name in _FORMULAS:
        yield from (Edit(start, start, "$$"), Edit(end, end, "$$"))
    elif name != "verbatim":
        around = (_speaker(name) or "\v", "\v")
        start = 0 if name == "document" else start  # the preamble says nothing
        yield from _unwrap(start, end, node.nodelist, text, around, numbered=name == "enumerate")


def _speaker(name: str) -> str:
    """How plain text would open what a command or an environment of this name holds, if it is a point or a reply."""
    if name in _QUOTATIONS or _REVIEWERS_WORDS.fullmatch(name):
        return "\v> "
    return "\vResponse: " if _AUTHORS_WORDS.fullmatch(name) else ""


def _macro(node: Any, text: str, list_mark: str) -> Iterator[Edit]:
    name, start, end = node.macroname, node.pos, node.pos + node.len
    arguments = [argument for argument in getattr(node.nodeargd, "argnlist", ()) if argument]
    inner = getattr(arguments[-1], "nodelist", None) if arguments else None
    if not arguments:
        end = min(end, start + 1 + len(name))  # the line break after a command is the writer's
    if name == "item":
        yield from _unwrap(start, end, inner, text, ("\v", " ")) if inner else [Edit(start, end, f"\v{list_mark}")]
    elif name in _LAYOUT or name in _BREAKS:
        yield Edit(start, end, _BREAKS.get(name, ""))
    elif _speaker(name):  # its argument is unknown to the parser, and follows as a group
        yield Edit(start, node.pos + node.len, _speaker(name))
    elif inner is not None and len(name) > 1:
        yield from _unwrap(start, end, inner, text, _AROUND.get(name, ("", "")))
    elif name != "verb":  # a symbol, an accent, or a command that prints nothing
        yield Edit(start, end, _libraries()[1].node_to_text(node) if arguments or name.isalpha() else _escaped(name))


def _escaped(character: str) -> str:
    return character if character in "%&#_{}$" else " " * (character not in "-/!@")
