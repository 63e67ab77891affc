"""Drop-in layers for those of pytorch-crf and PyTorch Geometric."""

from .crf import CRF
from .tag_schemes import forbidden_transitions

__all__ = [
    "CRF",
    "forbidden_transitions",
]
