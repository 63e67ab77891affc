"""Drop-in layers for those of pytorch-crf and PyTorch Geometric.

The edge-list layers here are subclasses of PyTorch Geometric's where that imports, which is tried on first use of
their names. The classes in `nn.gcn`, `nn.gat` and `nn.rgcn` stand alone, and never load it.
"""

import functools
import importlib
from typing import TYPE_CHECKING

from torch.torch_version import TorchVersion

from . import gat, gcn, rgcn
from .crf import CRF
from .fusion import GatedFusion
from .gat import DenseGATConv
from .gcn import DenseGCNConv
from .tag_schemes import forbidden_transitions

if TYPE_CHECKING:
    from .gat import GATConv
    from .gcn import GCNConv
    from .rgcn import FastRGCNConv, RGCNConv

__all__ = [
    "CRF",
    "DenseGATConv",
    "DenseGCNConv",
    "FastRGCNConv",
    "GATConv",
    "GCNConv",
    "GatedFusion",
    "RGCNConv",
    "forbidden_transitions",
]

_STAND_ALONE = {layer.__name__: layer for layer in (gat.GATConv, gcn.GCNConv, rgcn.RGCNConv, rgcn.FastRGCNConv)}
_OLDEST_PEER = "2.6"  # before it, GATConv has other parameters


@functools.cache
def _peer_imports() -> bool:
    try:
        peer = importlib.import_module("torch_geometric")
    except (ImportError, AttributeError, OSError):  # it is missing, or was written or built for another torch
        return False
    return TorchVersion(peer.__version__) >= _OLDEST_PEER


def __getattr__(name: str) -> type:
    if name not in _STAND_ALONE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    layer = getattr(importlib.import_module(f"{__name__}.geometric"), name) if _peer_imports() else _STAND_ALONE[name]
    globals()[name] = layer
    return layer


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
