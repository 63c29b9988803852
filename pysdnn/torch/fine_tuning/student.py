"""The model that `fssl` trains, with its optimiser and the groups that it still has.

A sparse layer runs as a trainable one where that is faster, and otherwise has its gradient masked.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from pysdnn.torch import matrices
from pysdnn.torch.fine_tuning.ranks import Ranks
from pysdnn.torch.pruning.budgets import by_harm
from pysdnn.torch.pruning.groups import Groups, masks_of, strongest
from pysdnn.torch.pruning.plan import Plan
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.training.conversion import can_convert, make_dense, make_trainable
from pysdnn.torch.training.modules import TrainableLayer

# Of a weight's root mean square: where weights need only adjust, and where they must move far.
_NEAR_RATE, _FAR_RATE = 0.004, 0.06
_MOMENTS = ("exp_avg", "exp_avg_sq")
# Below this density, and from this size, the sparse kernels are faster on the CPU.
_MOST_DENSITY, _LEAST_WEIGHTS = 0.3, 1 << 14


class Student:
    """Its weights are in dense form only inside `dense_form`."""

    def __init__(self, objective: Any, plan: Plan, rates: dict[str, float], ranks: Ranks) -> None:
        self.model, self._objective, self._plan = objective.model, objective, plan
        self._ranks = ranks
        named = dict(self.model.named_parameters())
        self._optimizer = torch.optim.Adam(
            [{"params": [named[name]], "peak": rate} for name, rate in rates.items()],
            betas=(0.9, 0.99),
            eps=1e-12,
            fused=True,
        )
        self._sets = [groups for _, sets in plan.budgets for groups in sets]
        self._has = {it: it.sums(lambda layer: layer.matrix.abs()) > 0 for it in self._sets}
        self._stays = self._has
        self._masks: dict[Layer, Tensor] = {}  # of the layers that are not trainable ones
        self._due: dict[Layer, Tensor] = {}
        self._loss: Any = None
        self._to_sparse_form()

    def step(self, batch: Any, key: int | None, rate: float, shrinkage: float) -> float:
        """Train on one batch, take that share off the groups due to go, and return the loss."""
        loss = self._loss(batch, key)
        loss.backward()
        with torch.no_grad():
            for layer, mask in self._masks.items():
                if layer.module.weight.grad is not None:
                    layer.module.weight.grad.mul_(mask)
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            for group in self._optimizer.param_groups:
                group["lr"] = rate * group["peak"]
            self._optimizer.step()
            self._optimizer.zero_grad()
            for layer, due in self._due.items():
                _parameter(layer).addcmul_(_parameter(layer), due, value=-shrinkage)
        return float(loss.detach())

    def next_round(self, share: Callable[[float], float] | None) -> None:
        """Remove the groups that were due to go, and choose the next to leave `share(keep)`."""
        with self.dense_form():
            self._has = self._stays
            if share:
                self._stays = self._strongest(share)
                self._ranks.copy_from_first(it.view(torch.uint8) for it in self._stays.values())

    def share_left(self) -> float:
        """Return the share of the pruned layers' weights that have not gone."""
        edges = sum(int(mask.count_nonzero()) for mask in masks_of(self._has).values())
        return edges / size if (size := sum(it.size for it in self._plan.layers)) else 1.0

    def state(self) -> dict[str, Any]:
        """Return a copy, on the CPU, of all that training has changed."""
        self._ranks.copy_from_first(self.model.buffers())
        with self.dense_form():
            state = {
                "model": self.model.state_dict(),
                "optimizer": self._optimizer.state_dict(),
                "groups": [[self._has[it], self._stays[it]] for it in self._sets],
            }
            return dict(tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), state))

    def load(self, state: dict[str, Any]) -> None:
        """Go on from what `state` returned."""
        with self.dense_form():
            self.model.load_state_dict(state["model"])
            self._optimizer.load_state_dict(state["optimizer"])
            pairs = list(zip(self._sets, state["groups"], strict=True))
            self._has, self._stays = (
                {it: masks[n].to(self._has[it].device) for it, masks in pairs} for n in (0, 1)
            )

    @contextlib.contextmanager
    def dense_form(self) -> Iterator[None]:
        """Make every layer an ordinary one for a while."""
        self._loss = None  # DistributedDataParallel holds the parameters that are about to go
        for layer in self._plan.layers:
            if isinstance(module := layer.module, TrainableLayer):
                old = module.values
                moments = [module.scattered(it) for it in self._moments(old)]
                make_dense(layer.modules)
                self._replace(old, layer, [matrices.like_weight(module, it) for it in moments])
        yield
        self._to_sparse_form()

    @torch.no_grad()
    def _to_sparse_form(self) -> None:
        self._masks, self._due, stays = {}, {}, masks_of(self._stays)
        for layer, mask in masks_of(self._has).items():
            module, old, due = layer.module, layer.module.weight, mask & ~stays[layer]
            if self._gains(layer, mask):
                moments = [matrices.matrix_of(module, it)[mask] for it in self._moments(old)]
                make_trainable(layer.modules, mask)
                self._replace(old, layer, moments)
                due = due[mask]
            else:
                due, self._masks[layer] = (matrices.like_weight(module, it) for it in (due, mask))
                for tensor in (old, *self._moments(old)):
                    tensor.masked_fill_(~self._masks[layer], 0)
            if due.any():
                self._due[layer] = due.to(old.dtype)
        self._loss = self._ranks.averaging(self._objective)

    def _gains(self, layer: Layer, mask: Tensor) -> bool:
        """This goes by sizes and not by a trial, so that runs repeat and ranks agree."""
        weight, density = layer.module.weight, int(mask.count_nonzero()) / layer.size
        if not (weight.is_cpu and weight.dtype == torch.float32 and can_convert(layer)):
            return False
        is_large = layer.size >= _LEAST_WEIGHTS
        return is_large and density < _MOST_DENSITY and layer not in self._plan.tied

    def _strongest(self, share: Callable[[float], float]) -> dict[Groups, Tensor]:
        def harms(layer: Layer) -> Tensor:
            """Adam's mean squared gradient stands for the loss's curvature."""
            curvature = self._moments(layer.module.weight)[1:]
            scales = matrices.matrix_of(layer.module, *curvature) + 1e-30 if curvature else 1
            return layer.matrix.square() * scales

        def scores(groups: Groups) -> Tensor:
            return groups.sums(harms).where(self._has[groups], -1)

        positions = self._plan.trace.positions
        counts = self._plan.counts(lambda it: by_harm(it, scores(it), positions), share)
        return {it: strongest(scores(it), count) & self._has[it] for it, count in counts.items()}

    def _moments(self, parameter: Tensor) -> list[Tensor]:
        state = self._optimizer.state.get(parameter)
        return [state[name] for name in _MOMENTS] if state else []

    def _replace(self, old: Tensor, layer: Layer, moments: list[Tensor]) -> None:
        new = _parameter(layer)
        next(it for it in self._optimizer.param_groups if it["params"][0] is old)["params"] = [new]
        if state := self._optimizer.state.pop(old, None):
            laid_out = (torch.empty_like(new).copy_(it) for it in moments)
            self._optimizer.state[new] = state | dict(zip(_MOMENTS, laid_out, strict=True))


def peak_rates(
    dense: nn.Module, names: Sequence[str], learning_rate: float | None, is_near: bool
) -> dict[str, float]:
    """Return Adam's rate for those parameters. By default it follows the dense weights' size."""
    trained = {name: dense.get_parameter(name) for name in names}
    if learning_rate is not None:
        return dict.fromkeys(trained, learning_rate)
    sizes = {
        name: float(it.detach().norm() / it.count_nonzero().sqrt())
        for name, it in trained.items()
        if it.ndim > 1 and it.any()
    }
    usual = sorted(sizes.values())[len(sizes) // 2] if sizes else 0.1
    rate = _NEAR_RATE if is_near else _FAR_RATE
    return {name: rate * sizes.get(name, usual) for name in trained}


def _parameter(layer: Layer) -> Any:
    return layer.module.values if isinstance(layer.module, TrainableLayer) else layer.module.weight
