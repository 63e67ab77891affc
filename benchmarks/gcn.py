"""The GCN layers."""

from functools import partial

from torch_geometric import nn as pyg

from pygraphnlp import nn

from .layers import Layers, layer_cases

cases = partial(layer_cases, Layers("GCN", nn.DenseGCNConv, nn.GCNConv, pyg.DenseGCNConv, pyg.GCNConv))
