"""The GCN layers."""

from functools import partial

from torch_geometric import nn as pyg

from pygraphnlp import nn

from .layers import Layers, layer_cases, wide_layer_cases

LAYERS = Layers("GCN", nn.DenseGCNConv, nn.GCNConv, pyg.DenseGCNConv, pyg.GCNConv)
cases, wide_cases = partial(layer_cases, LAYERS), partial(wide_layer_cases, LAYERS)
