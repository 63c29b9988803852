"""Shares a budget of edges among layers, by the harm and the time that go with each group."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pysdnn.torch.pruning.groups import Groups
from pysdnn.torch.pruning.selection import Budget, Layer

# The estimates are least right for whole rows and columns, whose errors add up and do not cancel.
_POWER, _POWER_FOR_LINES = 1, 4
_LEAST_SHARE = 0.1  # of `keep`, in any layer. The estimates hold for small changes only.
_QUANTILES = 1 << 14
_BISECTIONS = 48


def by_harm(groups: Groups, harms: Tensor, positions: Mapping[Layer, int]) -> NDArray[Any]:
    """Rank groups by the harm of removing one, for each edge and for the time that those take.

    A group also matters more as fewer are left, because a refit has fewer to take over its work.
    """
    edges = [grid.height * grid.width for grid in groups.grids]
    uses = np.average([max(1, positions.get(it.layer, 0)) for it in groups.grids], weights=edges)
    ordered = _quantiles(_descending(harms)).astype(np.float64)
    left = np.arange(1, len(ordered) + 1) / len(ordered)
    power = _POWER_FOR_LINES if 1 in groups.grids[0].shape else _POWER
    return ordered / sum(edges) / (math.sqrt(uses) * left) ** power


def by_magnitude(squares: Tensor) -> NDArray[Any]:
    """Rank groups by LAMP (Lee et al., ICLR 2021), which ignores their layer's scale."""
    ordered = _descending(squares).astype(np.float64)
    return _quantiles(ordered / np.maximum(ordered.cumsum(), np.finfo(np.float64).tiny))


def share_out(budget: Budget, ranks: Mapping[Groups, NDArray[Any]]) -> dict[Groups, int]:
    """Return how many groups of each set stay, for one threshold on their ranks."""
    allowed = budget.keep * sum(layer.size for layer in budget.layers)
    levels = np.append(np.unique(np.concatenate(list(ranks.values()))), np.inf)

    def counts_from(level: int) -> dict[Groups, int]:
        counts = {}
        for groups, own in ranks.items():
            share = np.count_nonzero(own >= levels[level]) / len(own)
            counts[groups] = math.ceil(max(share, _LEAST_SHARE * budget.keep) * groups.count)
        return counts

    if (least := edges_in(counts_from(-1))) > allowed:
        raise ValueError(
            f"keep={budget.keep:g} allows {allowed:,.0f} weights, and these groups need {least:,} "
            "to leave some in every layer; raise keep, or choose smaller groups"
        )
    cut = _highest(lambda it: edges_in(counts_from(int(it * (len(levels) - 1)))) > allowed)
    level = int(cut * (len(levels) - 1))
    more, fewer = counts_from(level), counts_from(min(level + 1, len(levels) - 1))

    def between(share: float) -> dict[Groups, int]:  # for the groups that tie at the threshold
        return {it: fewer[it] + round(share * (more[it] - fewer[it])) for it in ranks}

    return between(_highest(lambda share: edges_in(between(share)) <= allowed))


def edges_in(counts: Mapping[Groups, int]) -> int:
    """Return the most weights that so many groups leave."""
    edges: dict[Layer, int] = {}
    for groups, count in counts.items():
        for grid in groups.grids:
            if grid.layer in edges:  # its rows and its columns both go
                edges[grid.layer] = edges[grid.layer] * count // grid.count
            else:
                edges[grid.layer] = min(grid.layer.size, count * grid.height * grid.width)
    return sum(edges.values())


def _highest(holds: Callable[[float], bool]) -> float:
    """Return the highest number from 0 to 1 for which a condition holds, or else 0."""
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _descending(scores: Tensor) -> NDArray[Any]:
    return np.sort(scores.numpy(force=True))[::-1]


def _quantiles(ordered: NDArray[Any]) -> NDArray[Any]:
    """These stand for all of a large layer's ranks."""
    count = min(len(ordered), _QUANTILES)
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // (2 * count)]
