"""The GCN layers."""

from collections.abc import Iterator
from functools import partial

from torch_geometric import nn as pyg

from pygraphnlp import nn

from .case import Case, Setting
from .layers import GPU_DENSE_SHAPES, Layers, half_full_cases, layer_cases, wide_layer_cases

LAYERS = Layers("GCN", nn.DenseGCNConv, nn.GCNConv, pyg.DenseGCNConv, pyg.GCNConv)
wide_cases = partial(wide_layer_cases, LAYERS)


def cases(setting: Setting) -> Iterator[Case]:
    yield from layer_cases(LAYERS, setting)
    if setting.on_gpu:
        yield from half_full_cases(LAYERS, setting, GPU_DENSE_SHAPES[-1])
