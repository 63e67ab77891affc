"""Every setting of a model and of its training, and the presets."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ..tasks.settings import Precision, Share, TrainingSettings

Width = Annotated[int, Field(gt=0, le=2048, multiple_of=2)]
Count = Annotated[int, Field(gt=0, le=32)]

UNSTATED: dict[str, Any] = {
    "structure_cues": False,
    "mine_alone": False,
    "content_graphs": False,
    "copies": 0,
    "encoder_precision": "fp32",
    "point_threshold": 0.5,
    "unsure_below": 0.0,
}
"""What a stored model or run was made with if it does not name the setting, which did not exist then."""


class Config(TrainingSettings):
    """Every setting of a model and of its training. The values here are the default preset's; see docs/pairs.md."""

    IMPLIED: ClassVar[dict[str, Any]] = TrainingSettings.IMPLIED | UNSTATED
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "paper": {
            **UNSTATED,
            "encoder": "allenai/longformer-base-4096",
            "encoder_tuning": "full",
            "encode_per_query": True,
            "rot": "pretrained",
            "layout_cues": False,
            "cross_evidence": False,
            "joint_decoding": False,
            "members": 1,
            "hidden": 256,
            "pairing_hidden": 256,
            "topics": 50,
            "view_dropout": 0.0,
            "sentence_dropout": 0.0,
            "input_noise": 0.0,
            "topic_loss_weight": 1.0,
            "epochs": 10,
            "batches_sorted_together": 12,
            "keep_best": True,
            "batch_size": 2,
            "learning_rate": 1e-3,
            "encoder_learning_rate": 1e-5,
            "weight_decay": 0.01,
        },
    }

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    encoder_tuning: Literal["frozen", "lora", "full"] = "frozen"
    encoder_precision: Precision = "auto"
    encode_per_query: bool = False
    window: Annotated[int, Field(ge=16)] = 4096

    rot: Literal["encoder", "pretrained"] = "encoder"
    rot_encoder: str = "google-bert/bert-base-uncased"
    rot_pairs: PositiveInt = 100_000
    rot_learning_rate: PositiveFloat = 1e-4
    rot_drift: NonNegativeFloat = 0.05

    # The paper's ablations.
    rot_weights: bool = True
    word_graph: bool = True
    topic_graph: bool = True
    review_to_rebuttal: bool = True
    rebuttal_to_review: bool = True

    # Beyond the paper.
    layout_cues: bool = True
    structure_cues: bool = True
    cross_evidence: bool = True
    mine_alone: bool = True
    content_graphs: bool = True
    joint_decoding: bool = True
    members: Count = 4

    hidden: Width = 160
    pairing_hidden: Width = 96
    topics: Width = 32
    vocabulary: Annotated[int, Field(gt=0, le=200_000)] = 2000
    top_k: PositiveInt = 2
    gcn_layers: Count = 1
    dropout: Share = 0.3
    view_dropout: Share = 0.4
    sentence_dropout: Share = 0.15
    input_noise: NonNegativeFloat = 0.3
    topic_loss_weight: NonNegativeFloat = 0.02
    span_threshold: Share = 0.4
    pair_threshold: Share = 0.2
    answer_threshold: Share = 0.5
    point_threshold: Share = 0.5
    unsure_below: Share = 0.6

    copies: Annotated[int, Field(ge=0, le=100)] = 3
    epochs: PositiveInt = 3
    batches_sorted_together: PositiveInt = 48
    batch_size: PositiveInt = 12
    keep_best: bool = False
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.4

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """From the settings in a model folder, of this release or an earlier one."""
        return cls.read({**cls.IMPLIED, **values})

    @property
    def asking_sides(self) -> list[int]:
        """The sides whose arguments are asked of the other passage: 0 is the review, and 1 the rebuttal."""
        return [side for side, asks in enumerate((self.review_to_rebuttal, self.rebuttal_to_review)) if asks]

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.asking_sides:
            raise ValueError("review_to_rebuttal and rebuttal_to_review cannot both be off")
        if self.encode_per_query and (self.rot == "encoder" or self.cross_evidence):
            raise ValueError("encode_per_query needs rot=pretrained and cross_evidence=false")
        if self.encode_per_query and self.structure_cues:
            raise ValueError("encode_per_query needs structure_cues=false")
        if self.members > 1 and not self.joint_decoding:
            raise ValueError("several members need joint_decoding, which averages them")
        return self
