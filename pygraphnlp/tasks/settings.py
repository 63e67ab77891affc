"""Models' settings, checked alike whether they come from Python, a model folder or `--set`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

Share = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["fp32", "bf16", "auto"]


class Settings(BaseModel):
    """Immutable, and with no setting but those declared."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """Settings from `values`, which may be text, as on a command line. A ValueError names the first bad one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                raise ValueError(f"no setting is called {name!r}: use {', '.join(cls.model_fields)}") from None
            cause = first["msg"].removeprefix("Value error, ")
            raise ValueError(f"setting {name}={first['input']!r}: {cause}" if name else cause) from None

    def changed(self, **changes: Any) -> Self:
        """A checked copy with `changes`."""
        return self.read(self.model_dump() | changes)


class TrainingSettings(Settings):
    """Each task's config extends this."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {"default": {}}
    IMPLIED: ClassVar[dict[str, Any]] = {"pass_size": None, "batches_sorted_together": 12}
    """Checkpoints from before a setting existed were trained with this value, so it is no part of a run's identity."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 16
    batches_sorted_together: PositiveInt = 12
    """More means less padding, and less variety in a batch."""
    pass_size: PositiveInt | None = None
    """To bound memory, a batch whose count times its largest size exceeds this is taken in several passes."""
    learning_rate: PositiveFloat = 1e-3
    encoder_learning_rate: PositiveFloat = 1e-5
    weight_decay: NonNegativeFloat = 0.01
    warmup: Share = 0.06
    """The share of the steps over which the learning rate rises; it then falls linearly."""
    max_gradient_norm: PositiveFloat = 1.0
    keep_best: bool = True
    """Keep the epoch with the best development score, or else the last, so that the score chooses nothing."""
    patience: PositiveInt = 5
    """With `keep_best`, stop after this many epochs without a better score."""
    precision: Precision = "fp32"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @classmethod
    def of(cls, preset: str = "default", changes: Mapping[str, Any] | None = None) -> Self:
        """One of `PRESETS`, with `changes`."""
        if preset not in cls.PRESETS:
            raise ValueError(f"no preset is called {preset!r}: use {' or '.join(cls.PRESETS)}")
        return cls.read({**cls.PRESETS[preset], **(changes or {})})
