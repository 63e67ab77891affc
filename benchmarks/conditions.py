"""The inputs of the wide sweep: one of a usual size, and then one thing changed at a time."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

NODES = ("adjacency", "knn", "topk", "gcn", "gat", "rgcn", "fixed_graph", "fusion")
TENSORS = ("crf", *NODES)
FAMILIES = (*TENSORS, "rouge")
# Each library reads these once, when it loads.
ONLY_AVX2 = {
    "PYGRAPHNLP_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Condition:
    name: str
    families: tuple[str, ...] = FAMILIES  # those that it means something to
    batch: int = 12
    length: int = 53  # nodes, steps or words
    rows: int | None = None  # of a matrix that is not square
    width: int = 200
    tags: int = 13
    degree: float = 6
    padded: bool = False
    dtype: torch.dtype = torch.float32
    transposed: bool = False
    compiled: bool = False
    threads: int | None = None
    environment: dict[str, str] = field(default_factory=dict)

    def lay_out(self, tensor: Tensor) -> Tensor:
        """The same values, with the last two dimensions swapped in memory if the condition asks for that."""
        return tensor.mT.contiguous().mT if self.transposed else tensor

    def features(self, width: int | None = None) -> Tensor:
        values = torch.randn(self.batch, self.length, width or self.width, dtype=self.dtype)
        return self.lay_out(values).requires_grad_()

    def lengths(self) -> Tensor:
        """With padding, one item is full and the others have a fifth of its length at most."""
        lengths = torch.full((self.batch,), self.length)
        if self.padded:
            lengths[1:] = torch.randint(2, self.length // 5 + 1, (self.batch - 1,))
        return lengths

    def mask(self) -> Tensor:
        return torch.arange(self.length) < self.lengths()[:, None]


CONDITIONS = {
    condition.name: condition
    for condition in (
        Condition("usual"),
        Condition("batch-1", batch=1),
        Condition("10-nodes", batch=1, length=10),
        Condition("1-node", batch=1, length=1),
        Condition("many-tiny", batch=300, length=3),
        Condition("1-to-many", ("adjacency", "topk"), batch=3, length=3001, rows=1),
        Condition("narrow", ("adjacency", "knn", "gcn", "gat", "rgcn", "fusion"), width=12),
        Condition("2-tags", ("crf",), tags=2),
        Condition("1000-tags", ("crf",), batch=3, length=11, tags=1000),
        Condition("padded", ("crf", "adjacency", "topk", "gcn", "gat", "rouge"), padded=True),
        Condition("dense", ("topk", "gcn", "gat", "rgcn"), degree=48),
        Condition("near-empty", ("topk", "gcn", "gat", "rgcn"), degree=0.05),
        Condition("bfloat16", TENSORS, dtype=torch.bfloat16),
        Condition("float64", TENSORS, dtype=torch.float64),
        Condition("transposed", transposed=True),
        Condition("avx2", environment=ONLY_AVX2),
        Condition("1-thread", threads=1),
        Condition("compiled", compiled=True),
        Condition("10x-batch", batch=120),
        Condition("10x-length", length=530),
    )
}
