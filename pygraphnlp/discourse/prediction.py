"""What the model says of one pair of arguments."""

from dataclasses import dataclass
from typing import Any

from .data.relations import Relation


@dataclass(frozen=True)
class Prediction:
    """The model's answer for one pair.

    Attributes:
        relation: The pair.
        label: The likeliest class.
        probabilities: Of each class, summing to 1.
        graph: The pair's word graph, if it was asked for.
    """

    relation: Relation
    label: str
    probabilities: dict[str, float]
    graph: "WordGraph | None" = None

    def to_json(self) -> dict[str, Any]:
        """One line of `pygraphnlp discourse predict --output`.

        Returns:
            `label`, `probabilities`, and the relation's `id` if it has one.
        """
        identity = {} if self.relation.id is None else {"id": self.relation.id}
        return {**identity, "label": self.label, "probabilities": self.probabilities}


@dataclass(frozen=True)
class WordGraph:
    """Nodes are numbered through the words of arg1, and then of arg2."""

    words: tuple[tuple[str, ...], tuple[str, ...]]
    edges: dict[str, list[tuple[int, int]]]
    """By kind: "dependency", "neighbour", "pmi" or "root". Each undirected edge stands once; a kind may be absent."""
    attention: list[list[dict[int, float]]]
    """`[layer][target][source]`, for each edge and self-loop: the mean over heads. Empty for a model with no graph."""
