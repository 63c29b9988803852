"""The table of a model's layers and their sparsity."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from torch import nn

from pysdnn.torch.copies import working_copy
from pysdnn.torch.pruning.selection import Layer, find_layers
from pysdnn.torch.training.modules import TrainableLayer
from pysdnn.utils.columns import aligned_lines


class LayerSparsity(NamedTuple):
    """One linear layer or convolution."""

    name: str
    weights: int
    edges: int  # the weights that are not zero

    @property
    def sparsity(self) -> float:
        """The share of its weights that are zero."""
        return 1 - self.edges / self.weights


class Sparsity(tuple[LayerSparsity, ...]):
    """A row for each layer. It prints as a table."""

    def __repr__(self) -> str:
        total = LayerSparsity("all", sum(it.weights for it in self), sum(it.edges for it in self))
        rows = [*self, total] if self else []
        width = max((len(it.name) for it in rows), default=0)
        cells = [
            [it.name.ljust(width), f"{it.weights:,}", f"{it.edges:,}", f"{it.sparsity:.1%}"]
            for it in rows
        ]
        return "\n".join(aligned_lines(["Layer".ljust(width), "Weights", "Edges", "Zeros"], cells))


def sparsity(model: nn.Module) -> Sparsity:
    """Return the `name`, `weights`, `edges` and `sparsity` of each linear layer and convolution."""
    working = working_copy(model)
    rows = {it.name: it for it in sparsity_of(find_layers(working))}
    counted = set()  # a tied weight has one row
    for name, part in working.named_modules():
        if isinstance(part, TrainableLayer) and part.values not in counted:
            counted.add(part.values)
            edges = int(part.values.count_nonzero())
            rows[name] = LayerSparsity(name, math.prod(part.weight_shape), edges)
    return Sparsity(rows[name] for name, _ in working.named_modules() if name in rows)


def sparsity_of(layers: Iterable[Layer]) -> Sparsity:
    """Return the table for a working copy's layers."""
    return Sparsity(
        LayerSparsity(it.name, it.size, int(it.matrix.count_nonzero())) for it in layers
    )
