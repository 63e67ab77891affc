"""Drop-in layers for those of pytorch-crf and PyTorch Geometric."""

from .crf import CRF
from .fusion import GatedFusion
from .gat import DenseGATConv, GATConv
from .gcn import DenseGCNConv, GCNConv
from .tag_schemes import forbidden_transitions

__all__ = [
    "CRF",
    "DenseGATConv",
    "DenseGCNConv",
    "GATConv",
    "GCNConv",
    "GatedFusion",
    "forbidden_transitions",
]
