"""Swap one line of a PyG model, keep its weights, and train it faster.

python examples/drop_in.py
"""

import argparse
import time

import torch
from torch import Tensor, nn
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import FakeDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import TransformerConv
from torch_geometric.utils import scatter

from pyg_hep.nn import ViewAttentionConv

CLASSES = 4


class Model(nn.Module):
    """An ordinary PyG model, with its layer as an argument."""

    def __init__(self, conv: type[nn.Module]) -> None:
        super().__init__()
        self.first, self.second = conv(16, 24, heads=4), conv(96, 24, heads=4)
        self.classify = nn.Linear(96, CLASSES)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Logits for each node."""
        return self.classify(self.second(self.first(x, edge_index).relu(), edge_index).relu())


def label_by_neighbors(data: Data) -> Data:
    """A node's class is the feature that is largest among its neighbours."""
    data.x, (source, target) = torch.randn_like(data.x), data.edge_index
    data.y = scatter(data.x[source, :CLASSES], target, dim_size=data.num_nodes).argmax(dim=1)
    return data


def train(model: Model, batches: list[Data], held_out: Data, epochs: int) -> tuple[float, float]:
    """The accuracy on held-out graphs, and the seconds that training took."""
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    model(held_out.x, held_out.edge_index).sum().backward()  # kernels compile on their first call
    start = time.perf_counter()
    for batch in batches * epochs:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch.x, batch.edge_index), batch.y).backward()
        optimizer.step()
    seconds, guess = time.perf_counter() - start, model(held_out.x, held_out.edge_index).argmax(1)
    return float((guess == held_out.y).float().mean()), seconds


def main() -> None:
    """Train the same model with each layer, from the same weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5, help="for each (default: 5)")
    args = parser.parse_args()
    seed_everything(0)
    graphs = FakeDataset(80, 200, num_channels=16, task="node", transform=label_by_neighbors)
    *batches, held_out = DataLoader(graphs, batch_size=16)

    theirs, ours = Model(TransformerConv), Model(ViewAttentionConv)  # this is the swap
    ours.load_state_dict(theirs.state_dict())
    results = [train(model, batches, held_out, args.epochs) for model in (theirs, ours)]
    for model, (accuracy, seconds) in zip((theirs, ours), results, strict=True):
        print(f"{type(model.first).__name__:17}  accuracy {accuracy:.3f}, {seconds:.1f} s")
    print(f"The swap trained {results[0][1] / results[1][1]:.1f} times as fast.")


if __name__ == "__main__":
    main()
