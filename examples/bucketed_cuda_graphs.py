"""Trains a graph classifier on a GPU, with each whole step replayed as a CUDA graph.

A graph has fixed shapes, so batches are padded to one of a few buckets, and each bucket is captured once. The masks
keep the padding out of the results. The made-up task is to tell whether a graph's first feature is positive on average.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from pygraphnlp.nn import DenseGATConv, DenseGCNConv

GRAPHS, WIDTH, BUCKETS = 16, 64, (16, 32, 64)
Batch = tuple[Tensor, Tensor, Tensor, Tensor]  # x, adj, mask and labels


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolve, self.attend = DenseGCNConv(WIDTH, WIDTH), DenseGATConv(WIDTH, WIDTH // 4, heads=4)
        self.score = torch.nn.Linear(WIDTH, 2)

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor) -> Tensor:
        nodes = self.attend(self.convolve(x, adj, mask).relu(), adj, mask)
        return self.score(nodes.sum(1) / mask.sum(1, keepdim=True))


def padded_batch(most_nodes: int) -> Batch:
    bucket = min(size for size in BUCKETS if size >= most_nodes)
    labels = torch.randint(2, (GRAPHS,), device="cuda")
    x = torch.randn(GRAPHS, bucket, WIDTH, device="cuda")
    x[:, :, 0] += 2 * labels[:, None] - 1
    adj = (torch.rand(GRAPHS, bucket, bucket, device="cuda") < 0.1).float()
    lengths = torch.randint(most_nodes // 2, most_nodes + 1, (GRAPHS, 1), device="cuda")
    return x, adj, torch.arange(bucket, device="cuda") < lengths, labels


def captured(step: Callable[..., Tensor], inputs: Batch) -> Callable[[Batch], Tensor]:
    """`step` as a CUDA graph, which reads `inputs`. One ordinary step comes first, to compile the kernels."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*inputs)

    def replay(batch: Batch) -> Tensor:
        for static, values in zip(inputs, batch, strict=True):
            static.copy_(values)
        graph.replay()
        return loss

    return replay


def main(steps: int = 300) -> float:
    torch.manual_seed(0)
    model = Classifier().cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True, capturable=True)

    def step(x: Tensor, adj: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x, adj, mask), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    replays = {size: captured(step, padded_batch(size)) for size in BUCKETS}
    for most_nodes in torch.randint(8, BUCKETS[-1] + 1, (steps,)).tolist():
        batch = padded_batch(most_nodes)
        replays[batch[0].shape[1]](batch)

    x, adj, mask, labels = map(torch.cat, zip(*(padded_batch(50) for _ in range(20)), strict=True))
    with torch.no_grad():
        accuracy = (model(x, adj, mask).argmax(1) == labels).float().mean().item()
    print(f"accuracy on new graphs: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
