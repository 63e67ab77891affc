"""Every setting of a model and of its training, and the presets."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ..tasks.settings import Precision, Share, TrainingSettings
from .data.relations import CLASSES, NO_PARSER

OTHER = "Other"

Class = Literal["Comparison", "Contingency", "Expansion", "Temporal"]
Width = Annotated[int, Field(gt=0, le=512)]
Count = Annotated[int, Field(gt=0, le=16)]

# In each group, the encoder's guess at the first word stands for them all.
_CONNECTIVES: dict[Class, tuple[str, ...]] = {
    "Comparison": ("but", "however|yet|still|nevertheless", "although|though", "whereas|in contrast|by contrast"),
    "Contingency": ("because|as|since", "so", "thus|therefore|as a result|consequently", "in|in order|so that", "if"),
    "Expansion": (
        "and",
        "also|furthermore|further|in addition|moreover",
        "indeed|in fact",
        "specifically|in particular",
        "basically|in other words|in short|that is",
        "like|for instance|for example",
        "by|thereby",
        "instead|rather",
        "or",
    ),
    "Temporal": ("then", "later|subsequently|before", "when|as", "meanwhile|while", "previously|earlier|after"),
}


class Config(TrainingSettings):
    """The values here are the default preset's. docs/discourse.md explains them."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": {
            "encoder": "google-bert/bert-base-uncased",
            "tuned_layers": "all",
            "pmi_min_windows": 1,
            "connective_slot": False,
            "standardise": False,
            "gated_graph": False,
            "balance": 0.0,
            "epochs": 100,
            "keep_best": True,
            "batch_size": 8,
            "encoder_learning_rate": 1e-5,
            "weight_decay": 0.0,
            "warmup": 0.0,
        },
        "frozen": {
            "encoder_layers": 20,
            "tuned_layers": 0,
            "probed_layers": 6,
            "punctuate_slot": True,
            "project_words": True,
            "parser": NO_PARSER,
            "dependency_edges": False,
            "root_edges": False,
            "neighbour_edges": True,
            "gat_layers": 1,
            "balance": 0.5,
            "epochs": 4,
            "pass_size": None,
        },
    }
    IMPLIED: ClassVar[dict[str, Any]] = TrainingSettings.IMPLIED | {
        "encoder_layers": "all",
        "neighbour_edges": False,
        "gated_graph": False,
        "project_words": False,
        "punctuate_slot": False,
        "probed_layers": 0,
    }

    encoder: str = "FacebookAI/roberta-large"
    encoder_layers: PositiveInt | Literal["all"] = "all"
    tuned_layers: NonNegativeInt | Literal["all"] = 20
    parser: str = "en_core_web_sm"
    against_rest: Class | None = None

    dependency_edges: bool = True
    pmi_edges: bool = True
    root_edges: bool = True
    neighbour_edges: bool = False
    pmi_window: Annotated[int, Field(ge=2, le=100)] = 20
    pmi_threshold: float = 0.4
    pmi_min_windows: PositiveInt = 40

    gat_layers: Annotated[int, Field(ge=0, le=8)] = 2
    heads: Count = 4
    hidden: Width = 64
    widest_convolution: Count = 3
    filters: Width = 64
    dropout: Share = 0.2

    # Beyond the paper.
    standardise: bool = True
    gated_graph: bool = True
    project_words: bool = False
    connective_slot: bool = True
    punctuate_slot: bool = False
    probed_layers: NonNegativeInt = 0
    connectives: dict[Class, tuple[str, ...]] = _CONNECTIVES
    connective_loss_weight: NonNegativeFloat = 0.5
    balance: Annotated[float, Field(ge=0, le=1)] = 0.25

    epochs: PositiveInt = 3
    batch_size: PositiveInt = 32
    batches_sorted_together: PositiveInt = 40
    pass_size: PositiveInt | None = 1536
    keep_best: bool = False
    encoder_learning_rate: PositiveFloat = 4e-5
    precision: Precision = "auto"

    @field_validator("connectives")
    @classmethod
    def _check_connectives(cls, connectives: dict[Class, tuple[str, ...]]) -> dict[Class, tuple[str, ...]]:
        if not all(0 < len(connectives.get(name, ())) <= 1000 for name in CLASSES):  # type: ignore[call-overload]
            raise ValueError("each class needs from 1 to 1,000 connectives")
        return connectives

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.probed_layers and self.tuned_layers != 0:
            raise ValueError("the slot's probe reads a frozen encoder: set tuned_layers=0, or probed_layers=0")
        if self.parser == NO_PARSER and (self.dependency_edges or self.root_edges):
            raise ValueError(
                f"dependency_edges and root_edges need trees, which the parser {NO_PARSER!r} does not give: "
                "name a spaCy model with --parser, or train with both set to false"
            )
        return self

    @classmethod
    def read_saved(cls, values: dict[str, Any]) -> Self:
        """A model folder's settings. One that it lacks has the value from before that setting existed."""
        return cls.read({"gated_graph": False} | values)

    @property
    def guesses_connectives(self) -> bool:
        """Whether the encoder's language-model head reads the slot. Otherwise a probe does, if there is a slot."""
        return self.connective_slot and not self.probed_layers

    @property
    def labels(self) -> tuple[str, ...]:
        """What the model tells apart."""
        return CLASSES if self.against_rest is None else (self.against_rest, OTHER)

    def label_index(self, name: str) -> int:
        """Where one of `CLASSES` falls in `labels`."""
        return self.labels.index(name if name in self.labels else OTHER)

    def right_answers(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Of a relation's classes. One that has the class `against_rest` is not also among the rest."""
        return (self.against_rest,) if self.against_rest and self.against_rest in classes else classes

    def right_indices(self, classes: tuple[str, ...]) -> list[int]:
        """Where a relation's `right_answers` fall in `labels`."""
        return [self.label_index(name) for name in self.right_answers(classes)]
