"""Prunes a model a block at a time, and fits each layer's remaining weights to the dense outputs.

A layer's inputs come from the model as pruned so far, so that it repairs earlier errors too.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pysdnn.torch import matrices
from pysdnn.torch.batches import Batch
from pysdnn.torch.copies import device_of
from pysdnn.torch.pruning import budgets, sensitivity
from pysdnn.torch.pruning.blocks import Block, blocks_of
from pysdnn.torch.pruning.groups import Groups, masks_of, strongest
from pysdnn.torch.pruning.least_squares import Sums
from pysdnn.torch.pruning.plan import Plan
from pysdnn.torch.pruning.replay import Calls, Replay
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.replacing import accelerate_layer

_MEASURING_SHARE = 0.25  # of the time, for the progress bar


class Progress(NamedTuple):
    """How far a refit has come."""

    share: float  # of the work
    blocks: int  # that are finished


class Refit:
    """Prunes `model`, a frozen working copy, in place. `dense` is another."""

    def __init__(
        self, model: nn.Module, dense: nn.Module, plan: Plan, batches: Sequence[Batch], seed: int
    ) -> None:
        self._model, self._dense, self._plan, self._batches = model, dense, plan, batches
        self._generator = torch.Generator(device_of(model)).manual_seed(seed)
        self._originals = {it: _twin(it, dense) for it in plan.layers}
        self._found: dict[Layer, sensitivity.Sensitivity] = {}
        self._sets = {it: list[Groups]() for it in plan.layers}
        self._counts: dict[Groups, int] = {}
        self._chosen: dict[Groups, Tensor] = {}

    def run(self, share: Callable[[float], float], finished: int = 0) -> Iterator[Progress]:
        """Prune until each budget keeps `share(keep)`, from the block after those finished."""
        twins = {twin: layer for layer, twin in self._originals.items()}
        found = {twin: sensitivity.Sensitivity.of(twin) for twin in twins}
        for done in sensitivity.measure(self._dense, found, self._batches, self._generator):
            yield Progress(_MEASURING_SHARE * done, finished)
        self._found = {twins[twin]: own for twin, own in found.items()}
        self._share_out(share)

        blocks = [
            Block([twins[twin] for twin in block.layers], block.skipped)
            for block in blocks_of(self._dense, list(twins), self._batches[0])
        ]
        residual = self._plan.trace.residual
        dense = Replay(self._dense, self._batches, {it for it in twins if twins[it] in residual})
        pruned = Replay(self._model, self._batches, residual)
        work = {layer: self._work(layer) for layer in self._plan.layers}
        left = sum(work[layer] for block in blocks[finished:] for layer in block.layers)
        for layer in (layer for block in blocks[:finished] for layer in block.layers):
            _accelerate(layer)  # so that a resumed run rounds as an unbroken one does
        for number, block in enumerate(blocks[finished:], finished):
            targets = self._targets(dense, block)
            for layers in self._stages(block):
                self._refit(pruned, layers, targets, block.skipped)
                left -= sum(work[layer] for layer in layers)
                done = 1 - (1 - _MEASURING_SHARE) * left / sum(work.values())
                yield Progress(done, number + (layers[-1] is block.layers[-1]))

    def _share_out(self, share: Callable[[float], float]) -> None:
        if unused := [layer.name for layer, own in self._found.items() if not own.outputs.any()]:
            warnings.warn(
                f"in these batches the model's outputs do not depend on {len(unused)} of its "
                f"layers, such as {unused[0]!r}. Those keep few weights, chosen by magnitude; "
                "pass batches that use them, or skip them",
                stacklevel=2,
            )
        positions = self._plan.trace.positions
        self._counts = self._plan.counts(
            lambda groups: budgets.by_harm(groups, groups.sums(self._harms), positions), share
        )
        for groups, count in self._counts.items():
            sizes = groups.sums(lambda layer: self._originals[layer].matrix.abs())
            self._counts[groups] = max(1, min(count, int(sizes.count_nonzero())))
            for grid in groups.grids:
                self._sets[grid.layer].append(groups)
        for groups, count in self._counts.items():
            # The fit chooses a layer's groups as it goes, unless they depend on other choices.
            if len(groups.grids) > 1 or len(self._sets[groups.grids[0].layer]) > 1:
                self._chosen[groups] = strongest(groups.sums(self._harms), count)

    def _harms(self, layer: Layer) -> Tensor:
        return self._found[layer].harms(self._originals[layer], self._has_offset(layer))

    def _has_offset(self, layer: Layer) -> bool:
        is_own = len(layer.modules) == 1
        return is_own and (layer.module.bias is not None or layer in self._plan.trace.norms)

    def _work(self, layer: Layer) -> int:
        return layer.size * max(self._plan.trace.positions.get(layer, 0), layer.shape[1] // 8, 1)

    def _stages(self, block: Block) -> list[list[Layer]]:
        """Layers that read the same tensor need only one pass between them."""
        stages: list[list[Layer]] = []
        for layer in block.layers:
            if not stages or layer not in self._plan.trace.beside_previous:
                stages.append([])
            stages[-1].append(layer)
        return stages

    def _calls(self, layers: Sequence[Layer]) -> Calls:
        counts = {it: Counter(batch for batch, _ in self._found[it].rows) for it in layers}
        return {it: [own[n] for n in range(len(self._batches))] for it, own in counts.items()}

    def _targets(self, dense: Replay, block: Block) -> dict[Layer, dict[Any, Tensor]]:
        targets: dict[Layer, dict[Any, Tensor]] = {layer: {} for layer in block.layers}
        twins = {self._originals[layer]: layer for layer in block.layers}

        def keep(
            twin: Layer, module: nn.Module, call: Any, x: Tensor, y: Tensor, shortcut: Any
        ) -> None:
            if rows := self._found[twins[twin]].rows_of(call, module, y):
                y = y if shortcut is None else y + shortcut
                targets[twins[twin]][call] = matrices.output_rows(module, y, rows.positions)

        calls = self._calls(block.layers)
        dense.run({twin: calls[layer] for twin, layer in twins.items()}, keep, block.skipped)
        return targets

    def _refit(
        self,
        pruned: Replay,
        layers: list[Layer],
        targets: dict[Layer, dict[Any, Tensor]],
        skipped: list[str],
    ) -> None:
        sums = {
            it: Sums(self._originals[it].matrix, matrices.group_count(it.module)) for it in layers
        }

        def add(
            layer: Layer, module: nn.Module, call: Any, x: Tensor, y: Tensor, shortcut: Any
        ) -> None:
            rows, wanted = (
                self._found[layer].rows_of(call, module, y),
                targets[layer].pop(call, None),
            )
            if rows and wanted is not None:
                if shortcut is not None:
                    wanted -= matrices.output_rows(module, shortcut, rows.positions)
                if not self._has_offset(layer) and module.bias is not None:
                    wanted -= module.get_parameter("bias")
                sums[layer].add(
                    matrices.input_rows(module, x, rows.positions), wanted, rows.weights
                )

        pruned.run(self._calls(layers), add, skipped)
        for layer in layers:
            self._fit(layer, sums.pop(layer))

    def _fit(self, layer: Layer, sums: Sums) -> None:
        sets, outputs = self._sets[layer], self._found[layer].outputs

        def choose(worth: Tensor, slack: float) -> Tensor:
            if sets[0] in self._chosen:
                return masks_of({groups: self._chosen[groups] for groups in sets})[layer]
            (groups,) = sets
            count = self._counts[groups] + math.ceil(slack * (groups.count - self._counts[groups]))
            return groups.grids[0].spread(strongest(groups.grids[0].sums(worth), count))

        importance = outputs / outputs.mean() if outputs.any() else torch.ones_like(outputs)
        matrix = sums.solve(choose, self._has_offset(layer), importance)
        if layer in self._plan.trace.norms:  # a layer normalisation rescales for itself
            matrix = sums.with_wanted_variance(matrix)
        if not matrix.isfinite().all():
            raise ValueError(f"the batches give NaN or infinity in {layer.name!r}")
        layer.write(matrix)
        if self._has_offset(layer) and (offsets := sums.offsets(matrix)) is not None:
            self._write_offsets(layer, offsets)
        _accelerate(layer)

    @torch.no_grad()
    def _write_offsets(self, layer: Layer, offsets: Tensor) -> None:
        if layer.module.bias is not None:
            layer.module.bias.copy_(offsets)
        else:
            (name,) = (
                n for n, it in self._model.named_modules() if it is self._plan.trace.norms[layer]
            )
            mean = self._dense.get_submodule(name).running_mean
            self._plan.trace.norms[layer].running_mean.copy_(mean - offsets)  # type: ignore[operator]


def _accelerate(layer: Layer) -> None:
    for module in layer.modules:
        accelerate_layer(module, layer.name)


def _twin(layer: Layer, model: nn.Module) -> Layer:
    """Return the same layer of another copy of its model."""
    modules = dict.fromkeys(map(model.get_submodule, layer.names))
    return Layer(layer.names, list(modules), layer.shape)
