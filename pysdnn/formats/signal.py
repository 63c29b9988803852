"""The value that flows through an imported graph: a chain of layers applied to its input.

Exporters and people spell GELU and SiLU in many ways, as several elementwise operations. Instead of
matching each spelling, a signal carries its values at some probe points, as a function of each
earlier signal in the same elementwise run. Only analytic operations extend such a curve, so one
that matches an activation at the probes is that activation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.special

from pysdnn.formats.chain import Chain
from pysdnn.model import Network, network

# Stands for a size that is known only at run time. It is prime, and larger than any real width.
ANY = 2**31 + 11

_PROBES = np.concatenate([np.linspace(-6, 6, 97), [-40, -15, 15, 40]])
_SMOOTH: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": lambda x: x * scipy.special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * scipy.special.expit(x),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
}


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor that depends on the graph's input. Each method returns a later one."""

    shape: tuple[int, ...]
    _chain: Chain | None  # None partway through a spelled-out activation
    input_shape: tuple[int, ...] | None = None  # once a sample's axes have been flattened
    curves: Mapping[Chain, Any] = field(default_factory=dict)
    squeezed: bool = False  # the source has dropped the axis of a lone output, which `shape` keeps
    unexplained: str = ""  # the operation at which the chain was lost

    @classmethod
    def entering(cls, shape: Sequence[int]) -> Self:
        """Return the input of a graph. The first axis, if there are several, counts samples."""
        return cls(tuple(shape), Chain(shape[-1]))

    @property
    def chain(self) -> Chain:
        """The layers that compute this signal."""
        if self._chain is None:
            raise ValueError(f"{self.unexplained} before it is part of no supported activation")
        return self._chain

    def network(self) -> Network:
        """Pack the layers that compute this signal."""
        if self.chain.width == ANY:
            raise ValueError("it has no linear layer")
        return network(self.chain.layers(), input_shape=self.input_shape)

    def times(self, weight: Any) -> Self:
        """Multiply by a matrix shaped (inputs, outputs), or by a vector."""
        self._check_last_axis(-1)
        if weight.ndim == 1:
            return replace(self.times(weight[:, None]), squeezed=True)
        return self._then(self._as_wide_as(weight.shape[0]).chain.times(weight))

    def scaled(self, scale: Any = 1.0, shift: Any = 0.0) -> Self:
        """Compute `x * scale + shift`, for constants that broadcast over a sample."""
        scale, shift = np.asarray(scale, np.float64), np.asarray(shift, np.float64)
        if scale.size == shift.size == 1:
            a, b = scale.item(), shift.item()
            chain = None if self._chain is None else self._chain.scaled(a, b)
            return self._bent(lambda x: x * a + b, chain, self.unexplained)
        width = np.broadcast_shapes(scale.shape, shift.shape)[-1]
        return self._then(self._as_wide_as(width).chain.scaled(scale, shift))

    def normalised(self, mean: Any, variance: Any, epsilon: float, gain: Any, bias: Any) -> Self:
        """Apply batch normalisation with fixed statistics."""
        if len(self.shape) != 2 or self.squeezed:
            raise ValueError("it normalises axis 1, which is not the axis of the neurons here")
        scale = gain / np.sqrt(np.asarray(variance, np.float64) + epsilon)
        return self.scaled(scale, bias - mean * scale)

    def activated(self, activation: str) -> Self:
        """Apply one of the smooth activations."""
        chain = None if self._chain is None else self._sized_chain().activated(activation)
        return self._bent(_SMOOTH[activation], chain, self.unexplained)

    def softmax(self, activation: str, axis: int) -> Self:
        """Apply "softmax" or "log_softmax"."""
        self._check_last_axis(axis)
        return self._then(self._sized_chain().activated(activation))

    def clipped(self, low: float | None, high: float | None) -> Self:
        """Bound the values. ReLU is a lower bound of zero."""
        largest = float(np.finfo(np.float32).max)
        low = -math.inf if low is None or low <= -largest else low
        high = math.inf if high is None or high >= largest else high
        return self._then(self._sized_chain().clipped(low, high))

    def mapped(self, function: Callable[[Any], Any], name: str) -> Self:
        """Apply an analytic function, which must turn out to be part of an activation."""
        return self._bent(function, None, self.unexplained or name)

    def beside(self, other: "Signal", axis: int) -> Self:
        """Concatenate `[1 - p, p]`, as a binary classifier does with a sigmoid's p."""
        self._check_last_axis(axis)
        for origin, curve in other.curves.items() if other.shape[-1] == 1 else ():
            is_sigmoid = _matches(curve, scipy.special.expit(_PROBES))
            if is_sigmoid and _matches(self.curves.get(origin, np.nan), 1 - curve):
                return self._then(origin.after_zeros().activated("softmax"))
        raise ValueError("it joins two branches, and a network is one chain")

    def reshaped(self, sizes: Sequence[int]) -> Self:
        """Reshape in a way that keeps the samples apart. One size may be -1."""
        signal = self._as_wide_as(sizes[-1]) if len(sizes) > 1 and sizes[-1] > 0 else self
        old, given = signal.shape, math.prod(size for size in sizes if size != -1)
        new = tuple(math.prod(old) // max(given, 1) if size == -1 else size for size in sizes)
        if new and math.prod(new) == math.prod(old):
            flattens = not signal.chain.stages and signal.input_shape is None
            for first in range(1, len(old) - 1) if flattens else ():
                if math.prod(old[first:]) == new[-1] < ANY:
                    return type(self)(new, signal.chain.flattened(old[first:]), old[first:])
            if new[-1] == old[-1]:
                return replace(signal, shape=new, squeezed=False)
            if old[-1] == 1:
                return replace(signal, squeezed=True)
        raise ValueError(
            f"it reshapes {_describe(old)} to {_describe(new)}, and a network can only flatten "
            "each sample before its first layer"
        )

    def _check_last_axis(self, axis: int) -> None:
        if self.squeezed:
            raise ValueError("it follows a squeeze, so it works across the samples")
        if axis not in (-1, len(self.shape) - 1):
            raise ValueError(f"it works along axis {axis} of {_describe(self.shape)}, not the last")

    def _sized_chain(self) -> Chain:
        if self.chain.width == ANY:
            raise ValueError("it comes before any layer, so give the input's shape")
        return self.chain

    def _as_wide_as(self, width: int) -> Self:
        """The first constant or shape to mention the input's width settles it."""
        return self._then(replace(self.chain, width=width)) if self.shape[-1] == ANY else self

    def _then(self, chain: Chain) -> Self:
        return type(self)(
            (*self.shape[:-1], chain.width), chain, self.input_shape, squeezed=self.squeezed
        )

    def _all_curves(self) -> dict[Chain, Any]:
        return {**self.curves, **({} if self._chain is None else {self._chain: _PROBES})}

    def _bent(self, function: Callable[[Any], Any], chain: Chain | None, name: str) -> Self:
        with np.errstate(all="ignore"):
            curves = {origin: function(curve) for origin, curve in self._all_curves().items()}
        return self._following(curves, chain, name)

    def _following(self, curves: dict[Chain, Any], chain: Chain | None, name: str) -> Self:
        recognised = (
            origin.activated(activation)
            for origin, curve in curves.items()
            for activation, function in _SMOOTH.items()
            if origin.width != ANY and _matches(curve, function(_PROBES))
        )
        chain = chain or next(recognised, None)
        return replace(self, _chain=chain, curves=curves, unexplained="" if chain else name)


def arithmetic(operation: np.ufunc, left: Any, right: Any, name: str) -> Signal:
    """Add, subtract, multiply, divide or raise to a power. At least one side is a signal."""
    if isinstance(left, Signal) and isinstance(right, Signal):
        ours, theirs = left._all_curves(), right._all_curves()
        with np.errstate(all="ignore"):
            curves = {at: operation(ours[at], theirs[at]) for at in ours if at in theirs}
        if not curves or (left.shape, left.squeezed) != (right.shape, right.squeezed):
            raise ValueError("it joins two branches, and a network is one chain")
        return left._following(curves, None, left.unexplained or right.unexplained or name)

    on_left = isinstance(left, Signal)
    signal: Signal = left if on_left else right
    constant = np.asarray(right if on_left else left, np.float64)
    if operation is np.add:
        return signal.scaled(shift=constant)
    if operation is np.subtract:
        return signal.scaled(shift=-constant) if on_left else signal.scaled(-1, constant)
    if operation is np.multiply:
        return signal.scaled(constant)
    if operation is np.divide and on_left and constant.all():
        return signal.scaled(1 / constant)
    if constant.size != 1:
        raise ValueError("it is neither linear nor part of an activation")
    value = constant.item()
    return signal.mapped(lambda x: operation(x, value) if on_left else operation(value, x), name)


def _matches(curve: Any, wanted: Any) -> bool:
    return np.allclose(curve, wanted, rtol=5e-7, atol=5e-7)  # constants were rounded to float32


def _describe(shape: tuple[int, ...]) -> str:
    return f"({', '.join('?' if size >= ANY else str(size) for size in shape)})"
