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
    """The pairs of tags `(from, to)` that `scheme` rules out.

    Args:
        labels: Each tag's name: "O", a prefix such as "B", or a prefix and a type such as "B-PER".
        scheme: "BIO", "BIOES", "BILOU" or "BMES".

    Returns:
        The pairs, with None for the start or the end, for `CRF(forbidden=...)`.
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


def scheme_of(labels: Sequence[str]) -> str | None:
    """The scheme in which `labels` are written, or None if they follow none, or it would make one unreachable."""
    parts = {label.partition("-")[::2] for label in labels}
    prefixes = {prefix for prefix, _ in parts} - {"O"}
    for scheme, (continuing, unfinished) in _SCHEMES.items():
        needed = ["B", continuing[-1]] if unfinished else ["B"]  # what opens a span, and what closes it
        kinds = {kind for prefix, kind in parts if prefix in {"B", *continuing}}
        if kinds and prefixes <= set(scheme) and all((prefix, kind) in parts for prefix in needed for kind in kinds):
            return scheme
    return None


def inside_tags(labels: Sequence[str], scheme: str | None) -> list[int]:
    """For each tag, the one that continues its span, such as I-PER for B-PER; or itself, if there is none."""
    inside = _SCHEMES[scheme][0][0] if scheme else None
    tags = {label.partition("-")[::2]: tag for tag, label in enumerate(labels)}
    return [
        tag if label == "O" else tags.get((inside, label.partition("-")[2]), tag)  # type: ignore[arg-type]
        for tag, label in enumerate(labels)
    ]
