"""Running the network without gradients, in its precision and in batches of about one length."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..tasks.batching import by_length
from ..tasks.devices import autocast
from .data.batches import Batch, Encoding, Example
from .model import SemanticGAT

_PIECES_PER_BATCH = 1024

Advance = Callable[[int], Any]
"""Called with the size of each finished batch."""


def batches(model: SemanticGAT, examples: Sequence[Example]) -> Iterator[tuple[list[int], Batch]]:
    """Each batch, after the indices of its examples."""
    for group in by_length([example.size for example in examples], _PIECES_PER_BATCH):
        yield group, model.batch([examples[index] for index in group])


@torch.no_grad()
def logits(model: SemanticGAT, examples: Sequence[Example], advance: Advance = lambda _: None) -> Tensor:
    """`[examples,labels]`, on the CPU and uncalibrated."""
    result = torch.empty(len(examples), len(model.config.labels))
    with autocast(model.device, model.config.precision):
        for group, batch in batches(model, examples):
            result[group] = model.logits(batch).cpu()
            advance(len(group))
    return result


@torch.no_grad()
def keep_encodings(model: SemanticGAT, examples: Sequence[Example], advance: Advance) -> list[Example]:
    """Copies of `examples` that hold their encodings, on the CPU, so that the encoder need not read them again."""
    kept = list(examples)
    model.encoder.eval()
    with autocast(model.device, model.config.precision):
        for group, batch in batches(model, examples):
            nodes, slots = (tensor.cpu() for tensor in model.encode(batch))
            sizes = [len(examples[index].pieces.node_sizes) for index in group]
            for index, *own in zip(group, nodes.split(sizes), slots.split(1), strict=True):
                kept[index] = dataclasses.replace(examples[index], encoding=Encoding(*own))
            advance(len(group))
    return kept


@torch.no_grad()
def attention(model: SemanticGAT, example: Example) -> list[tuple[Tensor, Tensor]]:
    """Each layer's `edge_index [2,E]`, with self-loops, and those edges' weights `[E]`, averaged over its heads."""
    batch, layers = model.batch([example]), []
    with autocast(model.device, model.config.precision):
        nodes = model.projection(model.standardise(model.encode(batch).nodes))
        for layer in model.interaction:
            gat = layer.get_submodule("attention.gat" if model.config.gated_graph else "gat")
            _, (edges, weights) = gat(nodes, batch.edge_index, return_attention_weights=True)
            layers.append((edges, weights.float().mean(-1)))
            nodes = model.interact(layer, nodes, batch)
    return layers
