"""The file from which an interrupted `prune` or `fssl` goes on."""

import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pysdnn.torch.batches import tensors_in
from pysdnn.utils.atomic_write import atomic_write, check_target

_KIND = "pysdnn.torch checkpoint 1"


class Checkpoint:
    """It does nothing without a path. It never resumes, or replaces, another run's file."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        model: nn.Module,
        batches: Any,
        settings: dict[str, Any],
    ) -> None:
        self.path = None if path is None else Path(path)
        self._settings = {name: repr(value) for name, value in settings.items()}
        if self.path:
            check_target(self.path)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path.parent, os.W_OK):
                raise PermissionError(f"cannot write a checkpoint in {self.path.parent}")
            self._settings["model"] = _digest(model.state_dict())
            # A loader may shuffle or augment, so only data that is held in memory is compared.
            self._settings["batches"] = _digest(batches)

    def load(self) -> dict[str, Any] | None:
        """Return what was last saved, on the CPU."""
        if not self.path or not self.path.exists():
            return None
        try:
            saved = torch.load(self.path, "cpu", weights_only=True)
        except Exception:  # PyTorch raises many kinds for a file that it did not write
            saved = None
        if not isinstance(saved, dict) or saved.get("kind") != _KIND:
            raise ValueError(f"{self.path} is not a whole checkpoint of pysdnn; name another file")
        for name, value in self._settings.items():
            if saved["settings"].get(name) != value:
                raise ValueError(
                    f"{self.path} is from a run that differs in its {name}; repeat that run, or "
                    "name another file to start afresh"
                )
        return dict(saved["state"])

    def announce(self) -> None:
        """Say so if the run resumes, since a change to its loader or its loss would go unseen."""
        if self.path and self.path.exists():
            print(f"Resuming from {self.path}. Delete it to start afresh.", file=sys.stderr)

    def save(self, state: dict[str, Any]) -> None:
        """Replace the file, whole or not at all."""
        if self.path:
            with atomic_write(self.path) as file:
                torch.save({"kind": _KIND, "settings": self._settings, "state": state}, file)


def _digest(tensors: Any) -> str:
    digest = hashlib.sha256()
    for tensor in tensors_in(tensors):
        flat = tensor.detach().to_dense().cpu().reshape(-1)
        digest.update(
            flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().data
        )
    return digest.hexdigest()
