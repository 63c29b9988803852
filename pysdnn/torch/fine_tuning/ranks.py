"""The processes of a `torchrun` launch. Without one, there is one rank and nothing is sent."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed, nn


class Ranks:
    """Every rank must make the same calls, in the same order."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.count = distributed.get_world_size() if _has_group() else 1
        self.own = distributed.get_rank() if _has_group() else 0

    def from_first(self, value: Any) -> Any:
        """Return rank 0's value, which may be any that pickles."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values, 0, device=self._device)
        return values[0]

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors with rank 0's."""
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(sent := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(sent)

    def gathered(self, value: Any) -> list[Any]:
        """Return every rank's value."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_first(self, work: Callable[[Callable[[], None]], None]) -> None:
        """Run work on rank 0. It calls its argument now and then, so that no wait times out."""
        if self.own == 0:
            work(lambda: self.from_first(True))
            self.from_first(False)
        while self.own and self.from_first(None):
            pass

    def averaging(self, module: nn.Module) -> nn.Module:
        """Return a module whose gradients are the mean of the ranks'."""
        if self.count == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Use the program's process group, or start one if `torchrun` launched it and it has none."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        is_launched = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1"
        if is_launched and not _has_group():  # it stays, since a second cannot reuse its address
            distributed.init_process_group(distributed.get_default_backend_for_device(device))
        yield Ranks(device)


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()
