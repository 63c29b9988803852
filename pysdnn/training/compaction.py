"""Removes the neurons and edges that cannot affect a network's outputs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from pysdnn.inference import infer
from pysdnn.model import linear, network
from pysdnn.training.edges import Edges, Mask
from pysdnn.training.groups import Width


def useful(layers: Sequence[Edges], widths: Sequence[Width], kept: Sequence[Mask]) -> list[Mask]:
    """Narrow `kept` to the edges on a path from an input to an output."""
    masks = list(kept)
    for number in range(1, len(layers)):
        fed = _marked(layers[number - 1].outputs, masks[number - 1], layers[number].shape[0])
        if not fed.all():
            masks[number] = masks[number] & fed[layers[number].inputs]
    for number in reversed(range(1, len(layers))):
        read = _marked(layers[number].inputs, masks[number], layers[number].shape[0])
        if not (read := _with_block_mates(read, widths[number - 1])).all():
            masks[number - 1] = masks[number - 1] & read[layers[number - 1].outputs]
    return masks


def compacted(layers: Sequence[Edges], widths: Sequence[Width]) -> list[Edges]:
    """Return smaller layers that compute the same function. The inputs and outputs all stay."""
    layers = list(layers)
    for number in range(1, len(layers)):
        layers[number] = _with_constants_folded(layers[number - 1], layers[number])
    masks = useful(layers, widths, [np.ones(len(edges), bool) for edges in layers])
    layers = [e if mask.all() else e.only(mask) for e, mask in zip(layers, masks, strict=True)]

    staying = [np.ones(layers[0].shape[0], bool)]
    for after, width in zip(layers[1:], widths, strict=False):
        read = _with_block_mates(_marked(after.inputs, ..., after.shape[0]), width)
        read[0] |= not read.any()  # a layer cannot be empty
        staying.append(read)
    staying.append(np.ones(layers[-1].shape[1], bool))
    return [e.between(*ends) for e, ends in zip(layers, itertools.pairwise(staying), strict=True)]


def _marked(neurons: np.ndarray, where: object, count: int) -> Mask:
    marks = np.zeros(count, bool)
    marks[neurons[where]] = True  # type: ignore[call-overload]
    return marks


def _with_block_mates(neurons: Mask, width: Width) -> Mask:
    """A block's outputs stay or go together, or the blocks after them would lose their places."""
    if width is None or width == 1:
        return neurons
    blocks = np.arange(len(neurons)) // width
    return np.asarray(np.bincount(blocks, neurons)[blocks] > 0)


def _with_constants_folded(before: Edges, after: Edges) -> Edges:
    """A neuron with no inputs has one value for every sample, which can join the next biases."""
    fed = _marked(before.outputs, ..., before.shape[1])
    if fed.all():
        return after
    no_edges = scipy.sparse.csc_array((1, before.shape[1]))
    alone = linear(no_edges, before.biases[0], activation=before.activation, cap=before.cap)
    constants = np.where(fed, 0, infer(network([alone]), [0], device="cpu")).astype(np.float64)
    biases = after.biases.copy()
    biases[0] += constants @ after.weight()
    return replace(after.only(fed[after.inputs]), biases=biases)
