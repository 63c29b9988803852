"""Moves a trainable model's weakest edges elsewhere as it trains: RigL and SET."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from pysdnn.importers.torch.modules import check_module
from pysdnn.torch.batches import tensors_in
from pysdnn.torch.pruning.groups import strongest
from pysdnn.torch.training.modules import TrainableConv2d, TrainableLayer
from pysdnn.training import checks


class Regrowth:
    """Call `step()` after each `optimizer.step()`. Every layer keeps its number of edges.

    A new edge starts with a weight of zero, and with zeros in the optimiser's state. Under
    `DistributedDataParallel`, every rank must call it, and they all make the same changes.

    Args:
        model: A module with trainable layers.
        optimizer: The one that trains it.
        steps: The step at which the wiring stops changing: usually 3/4 of the way through.
        method: "rigl" (Evci et al. 2020) grows edges where the dense gradient is largest, which
            it computes only on the steps that need it. "set" grows them at random.
        every: The steps between changes.
        fraction: The share of a layer's edges that moves at first. It falls to 0 on a cosine.
        seed: For "set".
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        steps: int,
        method: str = "rigl",
        every: int = 100,
        fraction: float = 0.3,
        seed: int = 0,
    ) -> None:
        check_module(model)
        self._optimizer, self._method = optimizer, checks.choice(method, "method", ("rigl", "set"))
        self._steps = checks.whole_number(steps, "steps")
        self._every = checks.whole_number(every, "every")
        self._fraction = checks.fraction(fraction, "fraction")
        self._seed, self._done = checks.whole_number(seed, "seed", 0), 0
        self._layers: dict[Tensor, list[TrainableLayer]] = {}  # several, where weights are tied
        for part in model.modules():
            if isinstance(part, TrainableLayer) and part.values.requires_grad:
                self._layers.setdefault(part.values, []).append(part)
        if not self._layers:
            raise ValueError("the model has no trainable layer; pass pysdnn.torch.trainable(model)")
        trained = {it for group in optimizer.param_groups for it in group["params"]}
        if trained.isdisjoint(self._layers):
            raise ValueError("the optimizer has none of the model's edges; make it after trainable")
        if self._every >= self._steps:
            raise ValueError(f"with every={every}, no edge would move before steps={steps}")
        self._gradients: dict[Tensor, Tensor] = {}
        self._hooks: list[Any] = []
        self._prepare()

    def step(self) -> None:
        """Count a step, and change the wiring if that is due."""
        if self._is_due():
            share = self._fraction * (1 + math.cos(math.pi * (self._done + 1) / self._steps)) / 2
            generator = torch.Generator().manual_seed(self._seed * self._steps + self._done)
            for modules in self._layers.values():
                self._rewire(modules, share, generator)
        self._done += 1
        self._prepare()

    def state_dict(self) -> dict[str, int]:
        """Return what a checkpoint needs. The wiring is in the model's."""
        return {"done": self._done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Go on from a checkpoint."""
        self._done = state["done"]
        self._prepare()

    def _is_due(self) -> bool:
        return (self._done + 1) % self._every == 0 and self._done + 1 < self._steps

    def _prepare(self) -> None:
        self._gradients.clear()
        while self._hooks:
            self._hooks.pop().remove()
        if self._method == "rigl" and self._is_due():
            for module in (it for modules in self._layers.values() for it in modules):
                self._hooks.append(module.register_forward_hook(self._watch, with_kwargs=True))

    def _watch(self, layer: Any, args: Any, kwargs: Any, y: Tensor) -> Tensor | None:
        x = tensors_in((args, kwargs))[0].detach()

        def add(dy: Tensor) -> None:
            found = _dense_gradient(layer, x.float(), dy.float())
            self._gradients[layer.values] = found + self._gradients.get(layer.values, 0)

        if not y.requires_grad:
            return None
        y = y.clone()  # a view's hook would be lost if it were then changed in place
        y.register_hook(add)
        return y

    @torch.no_grad()
    def _rewire(self, modules: Sequence[Any], share: float, generator: torch.Generator) -> None:
        layer = modules[0]
        values, places, size = layer.values, layer.places(), math.prod(layer.weight_shape)
        count = min(round(share * len(values)), len(values) - 1, size - len(values))
        if count <= 0:
            return
        if self._method == "set":
            grown = _random_gaps(places, size, count, generator)
        elif (grown := self._steepest_gaps(values, places, size, count)) is None:  # type: ignore[assignment]
            return
        stays = strongest(values.float().abs(), len(values) - count)
        places, order = torch.cat([places[stays], grown]).sort()
        state = self._optimizer.state.get(values, {}).values()
        for of_edges in (values, values.grad, *state):
            if isinstance(of_edges, Tensor) and of_edges.shape == values.shape:
                of_edges.copy_(nn.functional.pad(of_edges[stays], (0, count))[order])
        starts, indices = layer.pattern_of(places)
        for module in modules:
            module.starts.copy_(starts)
            module.indices.copy_(indices)

    def _steepest_gaps(
        self, values: Tensor, places: Tensor, size: int, count: int
    ) -> Tensor | None:
        """Return None for a layer that this step did not use, or whose gradient overflowed."""
        gradient = self._gradients.pop(values, None)
        gradient = values.new_zeros(size, dtype=torch.float32) if gradient is None else gradient
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(gradient)
        if not gradient.any() or not gradient.isfinite().all():
            return None
        return strongest(gradient.abs_().index_fill_(0, places, -1), count).nonzero().flatten()


def _random_gaps(places: Tensor, size: int, count: int, generator: torch.Generator) -> Tensor:
    """Draw among the places without an edge, in memory that follows the edges."""
    gaps, drawn = size - len(places), torch.empty(0, dtype=torch.int64, device="cpu")
    if 2 * count > gaps:
        drawn = torch.randperm(gaps, generator=generator, device="cpu")[:count]
    while len(drawn) < count:
        more = torch.randint(gaps, (count - len(drawn),), generator=generator, device="cpu")
        drawn = torch.cat([drawn, more]).unique()
    drawn, gaps_before = drawn.to(places), places - torch.arange(len(places)).to(places)
    return drawn + torch.searchsorted(gaps_before, drawn, right=True)


def _dense_gradient(layer: Any, x: Tensor, dy: Tensor) -> Tensor:
    if not isinstance(layer, TrainableConv2d):
        return (dy.reshape(-1, dy.shape[-1]).T @ x.reshape(-1, x.shape[-1])).flatten()
    with torch.enable_grad():
        weight = x.new_zeros(layer.weight_shape, requires_grad=True)
        y = nn.Conv2d._conv_forward(layer, x, weight, None)  # type: ignore[arg-type]
    return torch.autograd.grad(y, weight, dy)[0].flatten()
