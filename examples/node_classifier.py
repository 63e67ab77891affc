"""A PyTorch Geometric model and data loader, with only the layers' import changed.

It labels each node of small random graphs with its community, from features too noisy to tell on their own.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import stochastic_blockmodel_graph

from pygraphnlp.nn import GATConv, GCNConv  # in place of torch_geometric.nn

COMMUNITIES, MEMBERS = 3, 15


def random_graph() -> Data:
    community = torch.arange(COMMUNITIES).repeat_interleave(MEMBERS)
    edge_index = stochastic_blockmodel_graph([MEMBERS] * COMMUNITIES, 0.02 + 0.4 * torch.eye(COMMUNITIES))
    x = torch.eye(COMMUNITIES)[community] + torch.randn(len(community), COMMUNITIES)
    return Data(x=x, edge_index=edge_index, y=community)


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = GATConv(COMMUNITIES, 8, heads=4, dropout=0.1)
        self.convolution = GCNConv(32, COMMUNITIES)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.convolution(self.attention(x, edge_index).relu(), edge_index)


def main() -> float:
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    loader = DataLoader([random_graph() for _ in range(64)], batch_size=16, shuffle=True)
    for _ in range(10):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch.x, batch.edge_index), batch.y).backward()
            optimizer.step()

    unseen = next(iter(DataLoader([random_graph() for _ in range(32)], batch_size=32)))
    accuracy = (model.eval()(unseen.x, unseen.edge_index).argmax(-1) == unseen.y).float().mean().item()
    print(f"Accuracy on unseen graphs: {accuracy:.0%}")
    return accuracy


if __name__ == "__main__":
    main()
