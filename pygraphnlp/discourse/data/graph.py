"""The semantic graph of a pair of arguments (the paper's figure 3)."""

import numpy as np

from ..config import Config
from .pmi import Integers, PMITable
from .relations import Parse

MOST_EDGES = 3_000_000
"""Between the two arguments. The longest allowed pair of ordinary prose has up to about half as many."""

EDGE_TYPES = ("to head", "to dependent", "to next", "to previous", "pmi", "root", "from slot")
"""What a gated layer tells apart. Saved weights follow this order."""

# The types of each kind of edge, taken forwards and backwards.
_DIRECTIONS = {
    "dependency": ("to head", "to dependent"),
    "neighbour": ("to next", "to previous"),
    "pmi": ("pmi", "pmi"),
    "root": ("root", "root"),
}


def word_edges(parses: tuple[Parse, Parse], table: PMITable, config: Config) -> dict[str, Integers]:
    """By kind, each edge once, as `[2, edges]`. Words are numbered through the first argument, then the second."""
    first, second = parses
    heads = np.array(first.heads + second.heads)
    count = len(first.words)
    across = {}
    if config.pmi_edges:
        across["pmi"] = table.related(first.words, second.words)
    if config.root_edges:
        across["root"] = np.outer(heads[:count] < 0, heads[count:] < 0)
    if (total := sum(map(np.count_nonzero, across.values()))) > MOST_EDGES:
        raise ValueError(
            f"the arguments repeat themselves so much that {total:,} edges would join them, "
            f"over the limit of {MOST_EDGES:,}: shorten them"
        )
    edges = {kind: np.argwhere(joined).T + np.array([[0], [count]]) for kind, joined in across.items()}
    if config.dependency_edges:
        dependents = np.flatnonzero(heads >= 0)
        edges["dependency"] = np.stack([dependents, heads[dependents] + count * (dependents >= count)])
    if config.neighbour_edges:
        followed = np.delete(np.arange(len(heads) - 1), count - 1)
        edges["neighbour"] = np.stack([followed, followed + 1])
    return edges


def word_nodes(parses: tuple[Parse, Parse]) -> Integers:
    """The node of each word. The markers before and after each argument are nodes too (eq. 3 and 4)."""
    first, second = (len(parse.words) for parse in parses)
    return np.concatenate([np.arange(first) + 1, np.arange(second) + first + 3])


def edge_index(parses: tuple[Parse, Parse], edges: dict[str, Integers]) -> Integers:
    """All kinds together, between nodes, both ways, and once where two kinds coincide."""
    nodes = word_nodes(parses)
    sources, targets = nodes[np.concatenate([np.empty((2, 0), np.int64), *edges.values()], axis=1)]
    size = nodes[-1] + 1
    return np.stack(np.divmod(np.union1d(sources * size + targets, targets * size + sources), size))


def typed_edges(parses: tuple[Parse, Parse], edges: dict[str, Integers]) -> tuple[Integers, Integers]:
    """Between nodes and both ways, with an edge from the slot to each word: `[2,E]`, and `[E]` into `EDGE_TYPES`."""
    nodes, slot = word_nodes(parses), len(parses[0].words) + 1
    parts = [("from slot", np.stack([np.full_like(nodes, slot), nodes]))]
    for kind, ends in edges.items():
        parts += zip(_DIRECTIONS[kind], (nodes[ends], nodes[ends[::-1]]), strict=True)
    types = np.repeat([EDGE_TYPES.index(name) for name, _ in parts], [ends.shape[1] for _, ends in parts])
    return np.hstack([ends for _, ends in parts]), types
