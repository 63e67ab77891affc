"""Which tags may follow which, in the common ways of tagging spans."""

from collections.abc import Sequence

Transition = tuple[int | None, int | None]

# The prefixes that continue a span, and those after which it must be continued.
_SCHEMES = {
    "BIO": ("I", ""),
    "BIOES": ("IE", "BI"),
    "BILOU": ("IL", "BI"),
    "BMES": ("ME", "BM"),
}


def forbidden_transitions(labels: Sequence[str], scheme: str = "BIO") -> list[Transition]:
    """The pairs of tags `(from, to)` that `scheme` rules out, with None for the start or the end.

    `labels[i]` names tag i: "O", a prefix such as "B", or a prefix and a type such as "B-PER". `scheme` is
    BIO, BIOES, BILOU or BMES.
    """
    if scheme not in _SCHEMES:
        raise ValueError(f"scheme must be one of {', '.join(_SCHEMES)}, got {scheme!r}")
    continuing, unfinished = map(set, _SCHEMES[scheme])
    parts: dict[int | None, tuple[str, str]] = {None: ("O", "")}
    for tag in range(len(labels)):
        prefix, _, kind = labels[tag].partition("-")
        if prefix not in {"O", *scheme}:
            raise ValueError(f"labels must be O or start with a letter of {scheme} and a hyphen, got {labels[tag]!r}")
        parts[tag] = prefix, kind

    def allowed(source: tuple[str, str], target: tuple[str, str]) -> bool:
        if target[0] in continuing:
            return source[0] in (unfinished or {"B", "I"}) and source[1] == target[1]
        return source[0] not in unfinished

    return [(source, target) for source in parts for target in parts if not allowed(parts[source], parts[target])]
