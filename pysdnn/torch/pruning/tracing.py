"""Watches the calls that a model makes to its layers."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from pysdnn.torch.batches import Batch, tensors_in
from pysdnn.torch.matrices import position_count
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.pruning.shortcuts import Shortcuts

# It takes the layer, the module, its input and its output, and may return another output.
Observer: TypeAlias = Callable[[Layer, nn.Module, Tensor, Tensor], Tensor | None]


class Trace(NamedTuple):
    """What one batch shows of a model's structure."""

    order: list[Layer]  # of the first calls, after the layers that were not called
    positions: dict[Layer, int]  # the rows that each computed, and so the time that an edge takes
    beside_previous: set[Layer]  # those that read the same tensor as the layer before
    norms: dict[Layer, Any]  # the batch normalisation that a layer's output went straight into
    residual: set[Layer]  # those to whose output a shortcut was added


@contextlib.contextmanager
def observing(layers: Iterable[Layer], observe: Observer) -> Iterator[None]:
    """Call `observe` after each call of these layers."""

    def hook_for(layer: Layer) -> Any:
        def hook(module: nn.Module, args: Any, kwargs: Any, y: Tensor) -> Tensor | None:
            return observe(layer, module, tensors_in((args, kwargs))[0], y)

        return hook

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            for module in layer.modules:
                hook = hook_for(layer)
                hooks.push(module.register_forward_hook(hook, with_kwargs=True, prepend=True))
        yield


@torch.no_grad()
def trace(model: nn.Module, layers: list[Layer], batch: Batch) -> Trace:
    """Run one batch, and note how the layers follow each other."""
    positions, beside, norms, calls = Counter[Layer](), set(), {}, Counter[object]()
    latest: Any = None, None, None
    shortcuts, sums = Shortcuts(), Counter[Layer]()

    def note_layer(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> None:
        nonlocal latest
        if x is latest[1]:
            beside.add(layer)
        positions[layer] += position_count(module, y)
        calls[layer] += 1
        latest = layer, x, y
        shortcuts.follow(y, lambda _: sums.update([layer]))

    def note_norm(norm: nn.Module, args: Any) -> None:
        calls[norm] += 1
        if args and args[0] is latest[2]:
            norms[latest[0]] = norm

    with observing(layers, note_layer), contextlib.ExitStack() as hooks:
        for part in model.modules():
            if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.running_mean is not None:
                hooks.push(part.register_forward_pre_hook(note_norm))
        with shortcuts:
            batch.feed(model)
    order = [layer for layer in layers if layer not in positions] + list(positions)
    own_norms = {it: norm for it, norm in norms.items() if calls[it] == calls[norm] == 1}
    return Trace(order, positions, beside, own_norms, {it for it in sums if sums[it] == calls[it]})
