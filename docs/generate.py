"""Writes the two files that are made from the code: docs/api.md and the compiled core's stub.

Run `python docs/generate.py` after changing a public name, its docstring or a binding. It also lists what the
docstrings lack, and with `--check` does only that.
"""

import argparse
import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs" / "api.md"
STUB = ROOT / "pygraphnlp" / "_core.pyi"
CSRC = ROOT / "csrc"
ORDER = ("ops", "nn", "rouge", "hf", "pairs", "discourse", "reference")
# Public, but kept out of `__all__` so that `import *` needs no peer.
OPTIONAL_NAMES = {"rouge": ["ROUGEScore"]}
LINE_LENGTH = 120

# Methods that torch, PyTorch Geometric or transformers call, and document.
HOOKS = {
    *(
        "extra_repr",
        "register_parameter",
        "reset_parameters",
        "initialize_parameters",
        "train",
        "propagate",
        "message",
        "aggregate",
    ),
    *("message_and_aggregate", "edge_update", "update", "get_input_embeddings", "set_input_embeddings"),
}
HEADING = re.compile(r"([A-Z][a-z]+):")
LISTS = ("Args", "Attributes", "Raises")


@functools.cache
def _package() -> Any:
    """Read from the sources, so that the result does not depend on which extras and peers are installed."""
    return griffe.load("pygraphnlp", search_paths=[ROOT], allow_inspection=False, try_relative_path=False)


def _exports(module: Any) -> Iterator[tuple[str, Any]]:
    for name in [*map(str, module.exports or ()), *OPTIONAL_NAMES.get(module.name, ())]:
        member = module.members[name]
        if not member.is_module:
            yield f"{module.path}.{name}", member.final_target if member.is_alias else member


def _methods(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, member in (owner.all_members if owner.is_class else {}).items():
        is_public = not name.startswith("_") or (name == "__call__" and member.docstring)
        if (
            is_public
            and (member.is_function or "property" in member.labels)
            and name not in HOOKS
            and not _is_documented_elsewhere(member)
        ):
            yield name, member.final_target if member.is_alias else member


def _groups() -> Iterator[tuple[Any, list[tuple[str, Any]]]]:
    """Each public module, with the paths and definitions of its names."""
    yield _package(), [("pygraphnlp.speed_up", _package()["speed_up"].final_target)]
    for name in filter(_package().modules.__contains__, ORDER):
        yield _package()[name], list(_exports(_package()[name]))


def _is_documented_elsewhere(member: Any) -> bool:
    """Whether a class inherits this from one that has its own entry."""
    entries = [definition for _, names in _groups() for _, definition in names]
    return member.inherited and any(member.final_target.parent is definition for definition in entries)


def _sections(member: Any) -> list[tuple[str, str]]:
    """A Google-style docstring as (heading, text). Prose has no heading."""
    sections: list[tuple[str, list[str]]] = [("", [])]
    for line in member.docstring.value.splitlines() if member.docstring else ():
        if heading := HEADING.fullmatch(line):
            sections.append((heading[1], []))
            continue
        if sections[-1][0] and line and not line.startswith(" "):
            sections.append(("", []))
        sections[-1][1].append(line)
    return [(heading, textwrap.dedent("\n".join(lines)).strip()) for heading, lines in sections if any(lines)]


def _items(text: str) -> list[tuple[list[str], str]]:
    """The entries `a, b: description` of a section, as (names, description)."""
    entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", text)]
    return [(names.split(", "), description) for names, _, description in entries]


def _parameters(member: Any) -> list[Any]:
    parameters = list(member.parameters) if member.is_function or member.is_class else []
    return [parameter for parameter in parameters if parameter.name not in ("self", "cls")]


def _lacks(path: str, member: Any) -> Iterator[str]:
    if not member.docstring:
        yield "a docstring"
        return
    if path.startswith("pygraphnlp.reference.") and member.name in _package()["ops"].members:
        return  # its arguments are the op's
    if member.is_class and "__init__" in member.all_members and _is_documented_elsewhere(member["__init__"]):
        return
    sections = _sections(member)
    lists = [text for heading, text in sections if heading in ("Args", "Attributes")]
    described = {name.lstrip("*") for text in lists for names, _ in _items(text) for name in names}
    expected = [parameter.name for parameter in _parameters(member) if not parameter.name.startswith("_")]
    if missing := [name for name in expected if name not in described]:
        yield f"Args for {', '.join(missing)}"
    takes_any = any(parameter.kind is griffe.ParameterKind.var_keyword for parameter in _parameters(member))
    if member.is_function and not takes_any and (unknown := described.difference(expected)):
        yield f"the parameters {', '.join(sorted(unknown))} that its docstring lists"
    gives_a_value = member.is_function and str(member.returns) not in ("None", "NoReturn")
    if gives_a_value and not {"Returns", "Yields"} & {heading for heading, _ in sections}:
        yield "Returns"


def undocumented() -> list[str]:
    """What the public names' docstrings lack, a line for each."""
    members = [entry for _, entries in _groups() for entry in entries]
    members += [(f"{path}.{name}", method) for path, owner in members for name, method in _methods(owner)]
    return [
        f"{member.filepath.relative_to(ROOT)}: {path} lacks {what}"
        for path, member in members
        for what in _lacks(path, member)
    ]


def _call(start: str, arguments: list[str], end: str, indent: str = "") -> str:
    """Laid out as ruff would."""
    line = f"{indent}{start}({', '.join(arguments)}){end}"
    if len(line) <= LINE_LENGTH:
        return line
    return "\n".join([f"{indent}{start}(", *(f"{indent}    {argument}," for argument in arguments), f"{indent}){end}"])


def _signature(name: str, member: Any) -> str:
    if member.is_attribute:
        annotation = f": {member.annotation}" if member.annotation else ""
        return name + annotation + (f" = {member.value}" if member.value else "")
    kinds = griffe.ParameterKind
    arguments: list[str] = []
    for parameter in _parameters(member):
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        if parameter.kind is kinds.keyword_only and not any(argument.startswith("*") for argument in arguments):
            arguments.append("*")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        arguments.append(stars + parameter.name + annotation + default)
    if member.is_class:
        return _call(f"class {name}", arguments, "") if arguments else f"class {name}"
    return _call(name, arguments, f" -> {member.returns}")


def _entry(level: str, name: str, member: Any) -> Iterator[str]:
    yield f"{level} {name}\n\n```py\n{_signature(name, member)}\n```"
    for heading, text in _sections(member):
        if heading in LISTS:
            items = [f"- {', '.join(f'`{name}`' for name in names)}: {what}" for names, what in _items(text)]
            yield "\n".join([f"**{heading}**\n", *items])
        elif text.startswith(">>>"):
            yield f"```pycon\n{text}\n```"
        elif heading.startswith("Example") and "```" not in text:
            yield f"```py\n{text}\n```"
        else:
            yield f"**{heading}**\n\n{text}" if heading else text


def api_reference() -> str:
    """The text of docs/api.md."""
    index, parts = ["| Module | Names |", "|---|---|"], []
    for module, entries in _groups():
        names = [path.removeprefix("pygraphnlp.") for path, _ in entries]
        links = [f"[{name.rpartition('.')[2]}](#{name.replace('.', '').lower()})" for name in names]
        index.append(f"| `{module.path}` | {', '.join(links)} |")
        parts += [f"## {module.path}", module.docstring.value]
        for name, (_, member) in zip(names, entries, strict=True):
            parts += _entry("###", name, member)
            for method_name, method in _methods(member):
                parts += _entry("####", f"{member.name}.{method_name}", method)
    title = "# API reference\n\nEvery public name. `python docs/generate.py` writes this page from the docstrings."
    return "\n\n".join([title, "\n".join(index), *parts]) + "\n"


def _plain_type(annotation: ast.expr | None) -> str:
    text = re.sub(
        r"typing\.Supports(Int|Float)( \| typing\.SupportsIndex)?", r"\1", ast.unparse(annotation or ast.Constant(None))
    )
    text = text.replace("Int", "int").replace("Float", "float").replace("object", "Any")
    return re.sub(r"\b(torch|typing|collections\.abc|pygraphnlp\._core)\.", "", text)


@functools.cache
def _cpp_sources() -> str:
    """With the macros that hold lists of arguments written out."""
    text = "".join(path.read_text() for pattern in ("*/*.h", "bindings/*.cpp") for path in sorted(CSRC.glob(pattern)))
    text = text.replace("\\\n", "")
    macros = dict(re.findall(r"#define (PGN_\w+) +(const .*)", text))
    return re.sub(r"PGN_\w+", lambda found: macros.get(found[0], found[0]), text)


def _cpp_names(function: str, count: int) -> list[str]:
    """The arguments' names in the function's C++ declaration, which pybind11 does not see. Blank if there is none."""
    alias = function.title().replace("_", "")
    for parameters in re.findall(rf"(?:(?:void|py::\w+|>) {function}|{alias} = void)\(([^()]*)\)", _cpp_sources()):
        if len(names := re.findall(r"(\w+)\s*(?:,|$)", parameters)) == count:
            return names
    return [""] * count


def _declaration(function: Any, indent: str = "") -> str:
    """From the signature that pybind11 writes into a docstring."""
    tree: Any = ast.parse(f"def {function.__doc__.splitlines()[0]}: ...").body[0]
    given = [argument for argument in tree.args.args if argument.arg != "self"]
    arguments = ["self"] * (len(tree.args.args) - len(given)) + [
        f"{name or argument.arg}: {_plain_type(argument.annotation)}"
        for name, argument in zip(_cpp_names(tree.name, len(given)), given, strict=True)
    ]
    for position, default in enumerate(reversed(tree.args.defaults), 1):
        arguments[-position] += f" = {ast.unparse(default)}"
    if any(re.fullmatch(r"arg\d+", argument.arg) for argument in tree.args.args):
        arguments.append("/")
    return _call(f"def {tree.name}", arguments, f" -> {_plain_type(tree.returns)}: ...", indent)


def _class_declaration(bound: Any) -> str:
    if hasattr(bound, "__members__"):
        body = [f"    {name}: ClassVar[{bound.__name__}]" for name in bound.__members__]
    else:
        public = {name: member for name, member in vars(bound).items() if name[0] != "_" or name == "__init__"}
        body = [
            f"    {name}: Any" if isinstance(member, property) else _declaration(member, "    ")
            for name, member in public.items()
        ]
    return "\n".join([f"\nclass {bound.__name__}:", *body])


def core_stub() -> str:
    """The text of the stub, from the core that is built and its declarations in C++."""
    from pygraphnlp import _core

    members = {name: value for name, value in sorted(vars(_core).items()) if not name.startswith("_")}
    constants = [
        f"{name}: {f'list[{type(value[0]).__name__}]' if isinstance(value, list) else type(value).__name__}"
        for name, value in members.items()
        if not callable(value)
    ]
    functions = [_declaration(value) for value in members.values() if inspect.isbuiltin(value)]
    classes = [_class_declaration(value) for value in members.values() if inspect.isclass(value)]
    body = "\n".join([*constants, "", *functions, *classes])
    imports = {"collections.abc": ("Callable", "Iterable", "Sequence"), "typing": ("Any", "ClassVar")}
    used = {module: [name for name in names if re.search(rf"\b{name}\b", body)] for module, names in imports.items()}
    header = [
        "# Written by docs/generate.py. A kernel fills its outputs, whose shapes its namesake in pygraphnlp.ops gives.",
        *(f"from {module} import {', '.join(names)}" for module, names in used.items() if names),
        "\nfrom torch import Tensor\n",
    ]
    return "\n".join([*header, body]) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    if not parser.parse_args().check:
        REFERENCE.write_text(api_reference(), encoding="utf-8")
        STUB.write_text(core_stub(), encoding="utf-8")
    sys.exit("\n".join(undocumented()) or None)
