"""Makes a chain of a graph that has no branches. Only a chain trains, and runs on a GPU."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from pysdnn.importers.graph import Graph, Value
from pysdnn.importers.operators.products import Product
from pysdnn.importers.passes.chain.folding import folded, packed
from pysdnn.importers.passes.chain.steps import NotAChain, Sample, fixed, require, steps_of
from pysdnn.importers.passes.matching import scaling_of
from pysdnn.model import Network, network, sizes
from pysdnn.model.arguments import LAST_LAYER_ONLY
from pysdnn.model.operators import Elementwise, Reshape, Softmax
from pysdnn.model.sizes import Shape


def chain_of(graph: Graph, exact_shapes: bool) -> Network | None:
    """Return a chain that computes the graph, if there is one. The graph is unchanged."""
    if path := _path(graph):
        for shape in _samples_to_try(path):
            with contextlib.suppress(NotAChain):
                return _chain(graph, path, fixed(shape), exact_shapes)
    return None


def has_no_branch(graph: Graph) -> bool:
    """Say whether the graph may become a chain."""
    return bool(_path(graph))


def _path(graph: Graph) -> list[Value]:
    """Return the values from a lone input to a lone output, if each reads only the one before."""
    if [x.dtype for x in (*graph.inputs.values(), *graph.outputs.values())] != ["float32"] * 2:
        return []
    path = [*graph.outputs.values()]
    while path and len(variables := [x for x in path[-1].node.inputs if x.constant is None]) == 1:
        path += variables
    return path[:0:-1] if path[-1:] == [*graph.inputs.values()] else []


def _samples_to_try(path: Sequence[Value]) -> Iterator[Shape]:
    """The first node that works along an axis decides whether samples are rows or images.

    But a scaling by channel before it makes them images, if the rest allows that.
    """
    start = [*itertools.takewhile(_has_no_axis, path[1:])]
    yield from [y.shape[1:] for y in start if _scales_channels(y)][:1]
    if len(start) + 1 == len(path):
        yield from (path[-1].shape[-1:], path[0].shape[-1:])
        return
    x, operator = path[len(start)], path[len(start) + 1].node.operator
    if isinstance(operator, Product) and not operator.window:
        yield operator.weight.shape[1:]
    else:
        yield x.shape[1:] if x.ndim == 4 and not isinstance(operator, Softmax) else x.shape[-1:]


def _has_no_axis(y: Value) -> bool:
    return isinstance(y.node.operator, Elementwise | Reshape)


def _scales_channels(y: Value) -> bool:
    scaling = scaling_of(y) if y.ndim == 4 else None
    return scaling is not None and max(scaling.scale.ndim, scaling.shift.ndim) >= 3


def _chain(graph: Graph, path: Sequence[Value], sample: Sample, exact_shapes: bool) -> Network:
    require(sample and not graph.conditions)
    path = path if exact_shapes else _with_width(path, math.prod(sample))
    input_shape = _input_shape(path, sample)
    layers = folded(sample, steps_of(path, sample))
    try:
        net = network(map(packed, layers), input_shape=input_shape)
    except ValueError:  # beyond a chain's limits, or a fault that a graph will trace to its source
        raise NotAChain from None

    given, wanted, found = path[0].shape, path[-1].shape, net.output_shape
    leading = given[: -len(input_shape)]
    if exact_shapes:
        require(given == (*leading, *input_shape) and wanted == (*leading, *found))
    elif layers[-1].activation not in LAST_LAYER_ONLY or wanted[1:] != (*found, 1, 1):
        require(found == (1,) or found == (wanted[1:] if len(found) > 1 else wanted[-1:]))
    return net


def _with_width(path: Sequence[Value], width: int) -> Sequence[Value]:
    """Settle the input's last size in a copy of the path, if the source leaves that open."""
    shape = path[0].shape
    names = sizes.names_in(*shape[1:][-1:]) - sizes.names_in(*shape[:-1])
    if not names:
        return path
    require(all(shape[-1] not in x.shape[:-1] for x in path))  # or it counts rows, as tokens do
    graph, settled, copies = Graph(), dict.fromkeys(names, width), list[Value]()
    for operator, inputs, y, graph.source in (x.node for x in path):
        operands = [copies[-1] if x.constant is None else x for x in inputs]
        shape = tuple(sizes.evaluate(size, settled) for size in y.shape)
        copies.append(graph.add(operator, operands, shape, y.dtype))
    return copies


def _input_shape(path: Sequence[Value], sample: Sample) -> Sample:
    """A chain takes its images as they are, and its rows as they were before any flattening."""
    shape, count = path[0].shape, math.prod(sample)
    if len(sample) > 1:
        require(sizes.product(shape[1:]) == count)
        return sample
    first_other = next((y.node.operator for y in path[1:] if not scaling_of(y)), None)
    if first_other == Reshape() or shape[-1:] != sample:
        for first in range(1, len(shape) - 1):
            if sizes.product(shape[first:]) == count:
                return fixed(shape[first:])
    require(shape[-1:] == sample)
    return sample
