"""Follows a layer's output to the shortcut that a residual connection adds to it.

A layer that is fitted to that sum also repairs the errors that arrive along the shortcut.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pysdnn.torch.batches import tensors_in

_ADDITIONS = (torch.add, Tensor.add, Tensor.add_)
_LEAST_GAIN = 0.1  # of the usual one. A channel that is scaled down further repairs little.


class _Followed(NamedTuple):
    tensor: Tensor
    scale: Tensor | float  # that takes a change in the tensor back to the layer's output
    on_sum: Callable[[Tensor], None]


class Shortcuts(TorchFunctionMode):
    """An output is followed through dropout and batch normalisation, until any other use."""

    def __init__(self) -> None:
        super().__init__()
        self._followed: dict[int, _Followed] = {}

    def follow(self, y: Tensor, on_sum: Callable[[Tensor], None]) -> None:
        """Have `on_sum` called with the shortcut, scaled as if it were added to y itself."""
        self._followed[id(y)] = _Followed(y, 1.0, on_sum)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _ADDITIONS and not kwargs and len(tensors_in(args)) == len(args) == 2:
            for own, other in (args, args[::-1]):
                if own.shape == other.shape and (found := self._followed.pop(id(own), None)):
                    found.on_sum(other * found.scale)
        result = func(*args, **kwargs)
        for x in tensors_in((args, kwargs)) if isinstance(result, Tensor) else ():
            if (found := self._followed.pop(id(x), None)) and not kwargs.get("training"):
                if func is nn.functional.batch_norm:
                    found = found._replace(scale=found.scale * _inverse_gains(*args, **kwargs))
                if func in (nn.functional.batch_norm, nn.functional.dropout):
                    self._followed[id(result)] = found._replace(tensor=result)
        return result


def _inverse_gains(x: Tensor, mean: Tensor, variance: Tensor, **others: Any) -> Tensor:
    gains = (variance + others["eps"]).rsqrt() * (
        1 if others["weight"] is None else others["weight"]
    )
    damping = _LEAST_GAIN**2 * gains.square().mean() + 1e-20
    return (gains / (gains.square() + damping)).reshape(-1, *[1] * (x.ndim - 2))  # type: ignore[no-any-return]
