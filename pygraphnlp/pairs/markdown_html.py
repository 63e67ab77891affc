"""Users' Markdown as HTML. What they wrote stays text: no tag, link or image of theirs becomes one."""

import html
import re
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml import exceptions
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from ..tasks.sentences.markdown import verbatim_spans

# Formulas and code are set aside while Markdown is parsed, as their `*`, `_` and `|` are not its own.
_STAND_IN = re.compile("\ue000[0-9]+\ue001")
_FORMULA_ERRORS: tuple[type[Exception], ...] = (
    *(error for error in vars(exceptions).values() if isinstance(error, type) and issubclass(error, Exception)),
    *(LookupError, StopIteration, ValueError, RecursionError),  # what it raises for a formula that is cut short
)
_MATHML_ATTRIBUTES = ("display", "displaystyle", "mathvariant", "stretchy", "fence", "form", "accent", "linethickness")
_LETTER = re.compile(r"[^\W\d_]")


def render_markdown(text: str) -> Markup:
    """Renders emphasis, lists, quotations, tables, code and formulas.

    Args:
        text: Markdown whose line breaks are all meant.

    Returns:
        HTML that is safe to put in a page.
    """
    aside, parts, done = {}, [], 0
    text = text.replace("\ue000", "\ufffd")
    for number, (start, end) in enumerate(verbatim_spans(text)):
        parts += [text[done:start], f"\ue000{number}\ue001"]
        aside[parts[-1]], done = text[start:end], end
    source = "".join(parts) + text[done:]
    tokens = _MARKDOWN.parse(source)
    # Markdown drops the cells that a table's header has no column for.
    if len(_LETTER.findall(source)) > sum(len(_LETTER.findall(token.content + token.info)) for token in tokens):
        return Markup('<p class="typed">{}</p>').format(text)
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {"aside": aside}))


def _text(_: Any, tokens: Sequence[Token], index: int, options: Any, environment: dict[str, Any]) -> str:
    aside = environment["aside"]
    return _STAND_IN.sub(lambda match: _verbatim(aside.get(match[0], "")), html.escape(tokens[index].content))


def _fence(_: Any, tokens: Sequence[Token], index: int, options: Any, environment: dict[str, Any]) -> str:
    token = tokens[index]
    text = f"{token.info}\n{token.content}" if " " in token.info.strip() else token.content
    return f"<pre>{html.escape(_STAND_IN.sub(lambda match: environment['aside'][match[0]], text))}</pre>"


def _list_item(_: Any, tokens: Sequence[Token], index: int, options: Any, environment: dict[str, Any]) -> str:
    """A browser would number the items 1, 2, 3, and the writer's own numbers are what others refer to."""
    return f'<li value="{int(tokens[index].info)}">' if tokens[index].info else "<li>"


def _verbatim(span: str) -> str:
    if span.startswith("`"):
        return f"<code>{html.escape(span.strip('`'))}</code>"
    width = 1 if span.startswith("$") and not span.startswith("$$") else 2
    formula = span[width:-width]
    if span.startswith("\\[") and re.fullmatch(r"[\w\s,.-]*", formula):  # escaped brackets, as around a citation
        return html.escape(f"[{formula}]")
    if "%" not in formula.replace("\\%", ""):  # which would hide the rest as a comment
        try:
            return _mathml(convert_to_element(formula, display="block" if span.startswith(("$$", "\\[")) else "inline"))
        except _FORMULA_ERRORS:
            pass
    return f"<code>{html.escape(span)}</code>"


def _mathml(element: Element) -> str:
    """The library's own writer leaves the text of `\\text{...}` unescaped, and lets `\\href` through."""
    kept = (f' {name}="{html.escape(value)}"' for name, value in element.items() if name in _MATHML_ATTRIBUTES)
    inside = html.escape(html.unescape(element.text or "")) + "".join(map(_mathml, element))
    return f"<{element.tag}{''.join(kept)}>{inside}</{element.tag}>"


_MARKDOWN = MarkdownIt("zero", {"breaks": True}).enable(
    ["blockquote", "fence", "heading", "hr", "list", "table", "emphasis", "entity", "escape", "newline"]
)
_MARKDOWN.add_render_rule("text", _text)
_MARKDOWN.add_render_rule("fence", _fence)
_MARKDOWN.add_render_rule("list_item_open", _list_item)
_MARKDOWN.add_render_rule("heading_open", lambda *_: "<p><strong>")  # the page's outline is not the writer's
_MARKDOWN.add_render_rule("heading_close", lambda *_: "</strong></p>")
