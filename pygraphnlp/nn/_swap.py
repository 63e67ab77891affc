"""Turns other libraries' layers into ours, inside a model that already exists."""

import importlib
import sys
from typing import Any, TypeVar

import torch
from torch.nn import Module

from .. import nn
from .crf import CRF

Model = TypeVar("Model", bound=Module)


def speed_up(model: Model) -> Model:
    """Swaps, in place, each pytorch-crf and PyTorch Geometric layer that pygraphnlp has for pygraphnlp's.

    Each layer stays the same object, with the same Parameters and hooks, so an optimiser keeps working. A subclass of
    your own is left alone, as is a layer whose `forward` has been replaced.

    Args:
        model: Any module, which may itself be such a layer.

    Returns:
        `model`.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    # A library that is not loaded has no layer in the model.
    peer_crf = getattr(sys.modules.get("torchcrf"), "CRF", None)
    has_graph_layers = sys.modules.get("torch_geometric") is not None and nn._peer_imports()
    for module in list(model.modules()):
        if "forward" in vars(module):
            continue
        if type(module) is peer_crf:
            _adopt_crf(module)
        elif has_graph_layers:
            importlib.import_module(f"{__package__}.geometric").adopt(module)
    return model


def _adopt_crf(layer: Any) -> None:
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        fresh = CRF(layer.num_tags, layer.batch_first)
    layer.__class__ = CRF
    vars(layer).update(vars(fresh) | vars(layer))
