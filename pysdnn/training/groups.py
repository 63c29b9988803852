"""Sorts edges into groups, and ranks the groups on one scale across the layers.

A layer's `width` says what its groups are: the edges from one input to that many consecutive
outputs. None stands for whole neurons: all the edges out of an input.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysdnn.training import checks
from pysdnn.training.edges import Edges

Width = int | None
Ranks = NDArray[np.float64]

_FAINT = 1e-100  # far below the square of any float32
_KINDS = ("weight", "block", "neuron", "filter", "channel", "shape")


def group_widths(groups: Any, block_size: Any, layers: int) -> list[Width]:
    """Return each layer's width, from the public arguments."""
    known = {"weight": 1, "block": checks.whole_number(block_size, "block_size")}
    kinds = checks.each_layer(groups, "groups", layers)
    return [known.get(checks.choice(kind, "groups", _KINDS)) for kind in kinds]


def group_numbers(edges: Edges, width: Width) -> NDArray[np.integer]:
    """Return each edge's group. Some numbers may be unused, but not many."""
    if width is None:
        return edges.inputs
    if width == 1:
        return np.arange(len(edges))
    blocks = -(-edges.shape[1] // width)
    keys = (edges.outputs // width).astype(np.int64) * edges.shape[0] + edges.inputs
    return keys if blocks * edges.shape[0] <= 4 * len(edges) else np.unique_inverse(keys)[1]


def squared_norms(edges: Edges, groups: NDArray[np.integer], count: int = 0) -> Any:
    """Return each group's sum of squared weights."""
    return np.bincount(groups, np.square(edges.weights[0], dtype=np.float64), count)


def neuron_ranks(layers: Sequence[Edges]) -> list[Ranks]:
    """Return the rank of each layer's inputs, from 0 to 1. One that no edge reads has 0."""
    ranks, into = [], None
    for edges in layers:
        strengths = squared_norms(edges, edges.inputs, edges.shape[0])
        if into is not None:  # a ReLU neuron can trade the size of one side for the other's
            strengths = np.sqrt(strengths * into)
        used = np.bincount(edges.inputs, minlength=edges.shape[0]) > 0
        ranks.append(_share_of_the_stronger(strengths, used))
        into = squared_norms(edges, edges.outputs, edges.shape[1])
    return ranks


def edge_ranks(layers: Sequence[Edges], widths: Sequence[Width]) -> list[Ranks]:
    """Return each edge's rank, from 0 to 1. Edges go in that order, and a group's go together."""
    of_neurons = neuron_ranks(layers) if None in widths else []
    ranks: list[Ranks] = []
    for number, (edges, width) in enumerate(zip(layers, widths, strict=True)):
        if width is None:
            if ranks:  # the edges into a neuron go with those out of it
                ranks[-1] = np.minimum(ranks[-1], of_neurons[number][layers[number - 1].outputs])
            ranks.append(of_neurons[number][edges.inputs])
        else:
            groups = group_numbers(edges, width)
            sizes = np.bincount(groups)
            mean_squares = squared_norms(edges, groups) / np.maximum(sizes, 1)
            ranks.append(_share_of_the_stronger(mean_squares, sizes > 0)[groups])
    return ranks


def _share_of_the_stronger(strengths: Any, used: Any) -> Ranks:
    """Divide each strength by the sum of itself and all stronger ones: Lee et al.'s LAMP score.

    That keeps a layer's order, and gives every layer's strongest group the top rank.
    """
    places, ranks = np.flatnonzero(used), np.zeros(len(used))
    # Groups of zeros must differ in rank too, or a cut could not part them.
    values = strengths[places] + np.linspace(2, 1, len(places)) * _FAINT
    order = np.argsort(-values)
    ranks[places[order]] = values[order] / np.cumsum(values[order])
    return ranks
