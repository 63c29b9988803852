"""Estimates how much each weight, output and position of a layer matters to the model's outputs.

Random numbers are sent back from the outputs. The square of the gradient that arrives at a value
is then, on average, the squared error that a unit of error there would cause in them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pysdnn.torch import matrices
from pysdnn.torch.batches import Batch, real_outputs
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.pruning.tracing import observing

_LEAST_ROWS, _ROWS_AN_INPUT = 1 << 14, 8  # that a layer is fitted to, where there are more


class Rows(NamedTuple):
    """The positions of one call that a layer is fitted to. Padding tokens are never among them."""

    positions: Tensor
    weights: Tensor
    out_of: int


@dataclass
class Sensitivity:
    """What the calibration batches showed of one layer."""

    outputs: Tensor  # the squared gradients, summed over positions
    moments: Tensor  # of the inputs: weighted sums of 1, x and x squared
    rows: dict[tuple[int, int], Rows] = field(default_factory=dict)  # by batch and call

    @classmethod
    def of(cls, layer: Layer) -> "Sensitivity":
        """Return it as it is before the first batch."""
        inputs = layer.shape[1] * matrices.group_count(layer.module)
        moments = torch.zeros(3, inputs, dtype=torch.float64, device="cpu")
        return cls(layer.matrix.new_zeros(layer.shape[0]), moments)

    def rows_of(self, call: tuple[int, int], module: nn.Module, y: Tensor) -> Rows | None:
        """Return a call's rows, unless pruning has changed which tokens are routed to the layer."""
        rows = self.rows.get(call)
        return rows if rows and rows.out_of == matrices.position_count(module, y) else None

    def harms(self, layer: Layer, has_offset: bool) -> Tensor:
        """Return the squared error in the model's outputs from removing each weight alone."""
        total, sums, squares = self.moments
        spread = (squares - has_offset * sums.square() / total) / total
        groups = matrices.group_count(layer.module)
        by_output = spread.clamp(min=0).nan_to_num(0).reshape(groups, 1, -1)
        harms = layer.matrix.square() * self.outputs[:, None]
        return (harms.unflatten(0, (groups, -1)) * by_output.to(harms)).flatten(0, 1)  # type: ignore[no-any-return]


def measure(
    model: nn.Module,
    found: dict[Layer, Sensitivity],
    batches: Sequence[Batch],
    generator: torch.Generator,
) -> Iterator[float]:
    """Run each batch forwards and back through a frozen model, and yield the share done."""
    for number, batch in enumerate(batches):
        _add_batch(model, found, batch, (number, len(batches)), generator)
        yield (number + 1) / len(batches)
    for layer, own in found.items():
        if not (own.outputs.isfinite().all() and own.moments.isfinite().all()):
            raise ValueError(f"the batches give NaN or infinity in {layer.name!r} or after it")


@torch.enable_grad()
def _add_batch(
    model: nn.Module,
    found: dict[Layer, Sensitivity],
    batch: Batch,
    place: tuple[int, int],
    generator: torch.Generator,
) -> None:
    zero, calls = torch.zeros((), requires_grad=True), dict.fromkeys(found, 0)

    def watch(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        key, x, own = (place[0], calls[layer]), x.detach().clone(), found[layer]
        calls[layer] += 1

        def take(gradient: Tensor) -> None:
            squares = matrices.output_rows(module, gradient.square())
            own.outputs += squares.sum(0)
            wanted = max(_LEAST_ROWS, _ROWS_AN_INPUT * layer.shape[1]) / place[1] / calls[layer]
            rows = own.rows[key] = _sample(squares.sum(1), math.ceil(wanted), generator)
            inputs = matrices.input_rows(module, x, rows.positions)
            sums = rows.weights.sum().expand(inputs.shape[1]), rows.weights @ inputs
            own.moments += torch.stack([*sums, rows.weights @ inputs.square()]).cpu()

        y = y + zero  # so that it has a gradient, and one that no later write in place can hide
        y.register_hook(take)
        return y

    with observing(found, watch):
        outputs = [y for y in real_outputs(batch.feed(model), batch) if y.requires_grad]
    if outputs:
        probes = [_probe(y.detach(), generator) for y in outputs]
        torch.autograd.grad(outputs, zero, probes, allow_unused=True)


def _probe(y: Tensor, generator: torch.Generator) -> Tensor:
    return y.new_empty(y.shape).normal_(generator=generator) / y.square().mean().sqrt().add(1e-12)


def _sample(squares: Tensor, wanted: int, generator: torch.Generator) -> Rows:
    """Take about so many rows, each with a chance in proportion to its importance."""
    # The full squares would leave a classifier's few doubtful samples to decide the fit.
    importance = squares.sqrt()
    chances = (importance > 0).to(importance)
    if chances.sum() > wanted:
        chances = (importance * (wanted / importance.sum())).clamp(max=1)
    (positions,) = torch.where(torch.empty_like(chances).uniform_(generator=generator) < chances)
    return Rows(positions, importance[positions] / chances[positions], len(squares))
