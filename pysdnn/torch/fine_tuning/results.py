"""What `fssl` returns."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from pysdnn.torch.pruning.report import Sparsity


class Epoch(NamedTuple):
    """One pass over the batches."""

    epoch: int  # from 1
    loss: float  # the mean over its steps, and over the ranks
    keep: float  # the share of the weights that are left, in the layers that are pruned
    seconds: float


@dataclass(frozen=True)
class Result:
    """A sparse model, and how it came about. `layers` is its `sparsity` table."""

    model: nn.Module
    history: tuple[Epoch, ...]
    layers: Sparsity

    def __repr__(self) -> str:
        if not self.history:
            return "Result(pruned, but not trained)"
        epoch, loss, keep, _ = self.history[-1]
        return f"Result({keep:.1%} of the weights, loss {loss:.4g} at epoch {epoch})"
