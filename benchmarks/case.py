"""The cases of a benchmark. In a family's module, `cases(setting)` and `wide_cases(condition, setting)` yield them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], Any]


@dataclass(frozen=True)
class Document:
    review: list[str]
    rebuttal: list[str]


@dataclass(frozen=True)
class Setting:
    device: str
    documents: list[Document]  # from an RR file, or generated
    from_corpus: bool  # then a family takes its lengths from the documents
    compile: bool  # whether to include peers under torch.compile

    @property
    def on_gpu(self) -> bool:
        """Then a family adds sizes that fill the chip."""
        return self.device == "cuda"


def assert_agree(ours: Any, theirs: Any, tolerance: float = 1e-3) -> None:
    """Tensors, or sequences of them, agree to within the rounding of the whole result."""
    if not isinstance(ours, Tensor):
        for one, other in zip(ours, theirs, strict=True):
            assert_agree(one, other, tolerance)
        return
    tolerance = max(tolerance, 8 * torch.finfo(ours.dtype).eps) if ours.is_floating_point() else 0
    expected = theirs.detach().float().reshape(ours.shape)
    error, size = torch.linalg.vector_norm(ours.detach() - expected), torch.linalg.vector_norm(expected)
    if not error <= tolerance * size:
        raise AssertionError(f"relative error {error / size:.1e}")


@dataclass(frozen=True)
class Case:
    """Each call does the whole job from ready inputs, and returns its results for `check(ours, theirs)`."""

    work: str  # "CRF decode": the cases of one work share a geometric mean
    shape: str  # "B=32 T=128 K=9"
    ours: Call
    peers: dict[str, Call]  # the call that we replace comes first
    flops: float  # the arithmetic that the job needs, a multiply-add counting two
    bytes: float  # each input read once and each output written once
    check: Callable[[Any, Any], None] = assert_agree
    with_gradient: bool = True  # whether autograd is on
    floors: dict[str, Call] = field(default_factory=dict)  # timed beside the rest, though they do not do the job
