"""What `fssl` minimises: the user's loss, or the distance from the dense model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pysdnn.torch.batches import Batch, real_outputs, tensors_in
from pysdnn.torch.pruning.replay import outputs_of

_KEPT_BYTES = 2 << 30  # of the dense model's values, which later epochs then need not compute


class OwnLoss(nn.Module):
    """`loss(outputs, targets)`, in training mode."""

    def __init__(self, model: nn.Module, loss: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model.train(), [loss]  # a list, or a module's would be trained

    def forward(self, batch: Batch, key: int | None) -> Tensor:
        """Return the batch's loss."""
        loss = self._loss[0](batch.feed(self.model), batch.targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise TypeError("loss(outputs, targets) must return one number, computed from outputs")
        return loss.reshape(())


class Distillation(nn.Module):
    """Matches the dense model's outputs, and its blocks' (Kurtic et al. 2023, arXiv:2310.06927).

    Each squared error is divided by the dense value's mean square. Both models stay in eval mode.
    """

    def __init__(self, model: nn.Module, dense: nn.Module, blocks: Sequence[str]) -> None:
        super().__init__()
        self.model, self._dense, self._blocks = model, [dense], blocks
        self._kept: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        self._room = _KEPT_BYTES

    def forward(self, batch: Batch, key: int | None) -> Tensor:
        """Return the batch's loss. A batch with a key is the same whenever that key comes."""
        found, wanted = self._values(self.model, batch), self._wanted(batch, key)
        outputs, states = (
            [_relative_error(*pair) for pair in zip(own, right, strict=True)]
            for own, right in zip(found, wanted, strict=True)
        )
        sizes = [y.numel() for y in found[0]]
        loss = sum(error * size / sum(sizes) for error, size in zip(outputs, sizes, strict=True))
        return torch.as_tensor(loss + sum(states) / max(1, len(states)))

    @torch.no_grad()
    def _wanted(self, batch: Batch, key: int | None) -> tuple[list[Tensor], list[Tensor]]:
        if key in self._kept:
            return self._kept[key]
        outputs, states = self._values(self._dense[0], batch)
        states = [state.bfloat16() for state in states]  # kept or not, so that results are equal
        size = sum(it.nbytes for it in (*outputs, *states))
        if key is not None and size <= self._room:
            self._kept[key] = [it.cpu() for it in outputs], [it.cpu() for it in states]
            self._room -= size
        return outputs, states

    def _values(self, model: nn.Module, batch: Batch) -> tuple[list[Tensor], list[Tensor]]:
        with outputs_of(model, self._blocks) as of_blocks:
            outputs = real_outputs(batch.feed(model), batch)
        states = [y for name in sorted(of_blocks) for y in tensors_in(of_blocks[name])[:1]]
        return outputs, [batch.without_padding(y) for y in states if y.is_floating_point()]


def _relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    wanted = wanted.to(found)
    mean_square = torch.linalg.vector_norm(wanted).square() / wanted.numel()
    return nn.functional.mse_loss(found, wanted) / (mean_square + 1e-12)  # type: ignore[no-any-return]
