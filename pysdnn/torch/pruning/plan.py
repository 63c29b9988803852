"""What is to be pruned: a call's checked arguments, applied to one model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from pysdnn.torch.batches import Batch
from pysdnn.torch.pruning import selection
from pysdnn.torch.pruning.budgets import share_out
from pysdnn.torch.pruning.channels import sole_readers
from pysdnn.torch.pruning.groups import KINDS, WHOLE_CHANNELS, Groups, groups_of
from pysdnn.torch.pruning.selection import Budget, Layer
from pysdnn.torch.pruning.tracing import Trace, trace
from pysdnn.torch.training.modules import TrainableLayer
from pysdnn.training import checks


class Request(NamedTuple):
    """The arguments that `prune` and `fssl` share."""

    keep: dict[str, float]  # by pattern, with 1 for those to skip
    groups: str
    block_size: int


def checked_request(
    keep: float | Mapping[str, float], skip: Iterable[str], groups: str, block_size: int
) -> Request:
    """Return the arguments, after checking them."""
    shares = selection.checked_shares(keep, skip)
    kind = checks.choice(groups, "groups", KINDS)
    return Request(shares, kind, checks.whole_number(block_size, "block_size"))


class Plan:
    """A working copy's layers and their groups.

    Attributes:
        layers: Those to prune, in the order of their calls.
        every_layer: Those that are left whole too.
        tied: Those whose weight is an embedding's too.
        budgets: Each with the groups of its layers.
    """

    def __init__(self, model: nn.Module, request: Request, batch: Batch | None) -> None:
        if any(isinstance(part, TrainableLayer) for part in model.modules()):
            raise TypeError("the model has trainable layers; pass pysdnn.torch.to_dense(model)")
        found = selection.find_layers(model)
        self.trace = (
            Trace(found, {}, set(), {}, set()) if batch is None else trace(model, found, batch)
        )
        self.every_layer, readers = found, {}
        budgets = selection.budgets_of(model, self.trace.order, request.keep)
        if batch is not None and request.groups in WHOLE_CHANNELS:
            readers = sole_readers(model, found, batch)
        self.budgets: list[tuple[Budget, list[Groups]]] = [
            (it, groups_of(it.layers, request.groups, request.block_size, readers))
            for it in budgets
        ]
        self.tied = selection.tied_to_other_kinds(model, found)
        chosen = {layer for budget in budgets for layer in budget.layers}
        self.layers: list[Layer] = [layer for layer in self.trace.order if layer in chosen]
        self.counts(lambda groups: np.ones(1))  # a budget that cannot be met fails before the work

    def counts(
        self, rank: Callable[[Groups], NDArray[Any]], share: Callable[[float], float] = float
    ) -> dict[Groups, int]:
        """Return how many groups of each set stay, when each budget keeps `share(keep)`."""
        counts: dict[Groups, int] = {}
        for budget, sets in self.budgets:
            ranks = {groups: rank(groups) for groups in sets}
            counts |= share_out(budget._replace(keep=share(budget.keep)), ranks)
        return counts
