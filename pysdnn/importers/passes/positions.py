"""Computes only the one position that a model goes on to read.

A classifier reads its class token alone, so most of its last block need not run for the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pysdnn.importers.graph import Graph, Value
from pysdnn.importers.operators import shapes
from pysdnn.importers.operators.products import Product
from pysdnn.model import sizes
from pysdnn.model.operators import Attention, Elementwise, Normalization, Reshape, Slice, Transpose
from pysdnn.model.sizes import Dim


class _Position(NamedTuple):
    axis: int
    start: Dim


def drop_unread_positions(graph: Graph) -> None:
    """Move each slice of one item back past the nodes that compute every item apart."""
    plans, narrow = iter(_plans(graph)), dict[int, Value]()

    def rule(y: Value) -> Value | None:
        operator, inputs, *_ = y.node
        if not (plan := next(plans)):
            return narrow.get(inputs[0].number) if isinstance(operator, Slice) else None
        (axis, index), axes = plan
        operands = [
            narrow.get(x.number) or shapes.narrow(x, axes[n], index, 1) if n in axes else x
            for n, x in enumerate(inputs)
        ]
        narrow[y.number] = graph.add(
            operator, operands, shapes.with_size(y.shape, axis, 1), y.dtype
        )
        return None

    graph.rewrite(rule)


def _plans(graph: Graph) -> list[tuple[_Position, dict[int, int]] | None]:
    """Return, for each node that can shrink, the position that is read and its operands' axes."""
    read = defaultdict[int, set[_Position | None]](set)  # None is the whole value
    plans: list[tuple[_Position, dict[int, int]] | None] = []
    for operator, inputs, y, _ in reversed(graph.needed_nodes()):
        wanted = next(iter(read[y.number])) if len(read[y.number]) == 1 else None
        axes = wanted and _operand_axes(y, wanted.axis)
        plans.append((wanted, axes) if wanted and axes else None)
        for n, x in enumerate(inputs):
            if wanted and axes and n in axes:
                read[x.number].add(wanted._replace(axis=axes[n]))
            elif isinstance(operator, Slice) and y.shape[operator.axis] == 1:
                read[x.number].add(_Position(operator.axis, operator.start))
            else:
                read[x.number].add(None)
    return plans[::-1]


def _operand_axes(y: Value, axis: int) -> dict[int, int] | None:
    """Return where the axis is in each operand that has it, if each item needs only its own."""
    operator, inputs, *_ = y.node
    match operator:
        case Elementwise(function) if not function.startswith("checked"):
            return _unless_broadcast(y, axis, range(len(inputs)))
        case Attention(causal=False) if axis == y.ndim - 2:
            return _unless_broadcast(y, axis, (0, 3)[: len(inputs) - 2])
        case Normalization(axis=own) | Product(axis=own, window=()) if own != axis:
            return {0: axis}
        case Transpose(order):
            return {0: order[axis]}
        case Reshape():
            shape, place = inputs[0].shape, (y.shape[axis], sizes.product(y.shape[axis:]))
            places = [(size, sizes.product(shape[n:])) for n, size in enumerate(shape)]
            return {0: places.index(place)} if place in places else None
    return None


def _unless_broadcast(y: Value, axis: int, numbers: Sequence[int]) -> dict[int, int] | None:
    inputs = y.node.inputs
    axes = {n: axis - y.ndim + inputs[n].ndim for n in numbers}
    axes = {n: own for n, own in axes.items() if own >= 0 and inputs[n].shape[own] != 1}
    # The planner must still see sizes that it has to check are equal.
    return axes if all(inputs[n].shape[own] == y.shape[axis] for n, own in axes.items()) else None
