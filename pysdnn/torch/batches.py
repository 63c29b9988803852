"""Calls a model on the batches that a `DataLoader` gives, and reads its outputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset

_BATCH_SIZE = 32  # for data that comes in one piece
_FORMS = "a tensor, a dict of keyword arguments, or an (inputs, targets) pair"


class Batch(NamedTuple):
    """A model's arguments, and what a loss compares its outputs with."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    targets: Any

    @property
    def size(self) -> int:
        """The number of samples."""
        inputs = tensors_in((self.args, self.kwargs))
        return next((len(x) for x in inputs if x.ndim), 1)

    def feed(self, model: nn.Module) -> Any:
        """Return the model's outputs. It gets copies, since it may write to its inputs."""
        args, kwargs = pytree.tree_map_only(Tensor, torch.clone, (self.args, self.kwargs))
        return model(*args, **kwargs)

    def without_padding(self, tensor: Tensor) -> Tensor:
        """Return the rows of real tokens, if the tensor has a row for each in `attention_mask`."""
        mask = self.kwargs.get("attention_mask")
        has_tokens = (
            isinstance(mask, Tensor) and tensor.ndim == 3 and tensor.shape[:2] == mask.shape
        )
        return tensor[mask != 0] if has_tokens else tensor


def repeatable(batches: Any) -> Iterable[Any]:
    """Return the batches in a form that has a length, and that every epoch can read."""
    if isinstance(batches, Tensor | Mapping):
        return _divided(batches)
    if isinstance(batches, Dataset):
        raise TypeError("batches is a Dataset of single samples; wrap it in a DataLoader")
    if not isinstance(batches, Iterable) or isinstance(batches, str):
        kind = type(batches).__name__
        raise TypeError(f"batches is a {kind}; pass a DataLoader or a list, each batch {_FORMS}")
    if _is_one_pair(batches):
        raise TypeError("batches looks like one (inputs, targets) pair; put it in a list")
    is_sized = isinstance(batches.dataset if isinstance(batches, DataLoader) else batches, Sized)
    found = batches if is_sized and not isinstance(batches, Iterator) else list(batches)
    if not len(found):  # type: ignore[arg-type]
        raise ValueError("batches is empty")
    return found


def first_samples(batches: Any, samples: int, device: torch.device) -> list[Batch]:
    """Return enough batches to hold so many samples. An endless stream is read only that far."""
    if isinstance(batches, Dataset) or not isinstance(batches, Iterator | DataLoader):
        batches = repeatable(batches)
    if isinstance(batches, Sequence):  # it may be sorted, by length or by class
        wanted = min(len(batches), -(-samples // max(1, as_batch(batches[0], device).size)))
        return [as_batch(batches[n * len(batches) // wanted], device) for n in range(wanted)]
    taken = []
    for given in batches:
        taken.append(as_batch(given, device))
        if (samples := samples - taken[-1].size) <= 0:
            break
    if not taken:
        raise ValueError("batches is empty")
    return taken


def as_batch(given: Any, device: torch.device) -> Batch:
    """Return one of the user's batches on the device, with half precision widened."""
    targets = None
    if isinstance(given, tuple | list):
        if len(given) not in (1, 2):
            raise ValueError(
                f"a batch has {len(given)} items, so its inputs cannot be told from its targets; "
                "give ((first input, second input), targets), or a dict of keyword arguments"
            )
        given, targets = given[0], given[1] if len(given) == 2 else None
    if isinstance(given, Mapping):
        batch = Batch((), dict(given), given.get("labels") if targets is None else targets)
    else:
        batch = Batch(tuple(given) if isinstance(given, tuple | list) else (given,), {}, targets)
    if not tensors_in((batch.args, batch.kwargs)):
        raise TypeError(f"a batch holds a {type(given).__name__} and no tensor; give {_FORMS}")

    def moved(x: Tensor) -> Tensor:
        return x.detach().to(device, torch.float32 if is_half(x) else x.dtype)

    return Batch(*pytree.tree_map_only(Tensor, moved, tuple(batch)))


def is_half(tensor: Tensor) -> bool:
    """Say whether its type is too coarse to fit or train weights in."""
    return tensor.dtype in (torch.float16, torch.bfloat16)


def tensors_in(value: Any) -> list[Tensor]:
    """Return the tensors in any nest of tuples, lists, dicts and dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif hasattr(value, "__dataclass_fields__"):
        value = list(vars(value).values())
    return [x for it in value for x in tensors_in(it)] if isinstance(value, tuple | list) else []


def real_outputs(outputs: Any, batch: Batch) -> list[Tensor]:
    """Return the outputs that a pruned model should reproduce: no loss, and no padding token."""
    found = [y for y in tensors_in(outputs) if y.is_floating_point() and y.ndim]
    if not found:
        raise ValueError(
            f"the model returns a {type(outputs).__name__} with no floating-point tensor of one or "
            "more dimensions, so there is nothing to compare the pruned model with"
        )
    return [batch.without_padding(y) for y in found]


def _is_one_pair(batches: Any) -> bool:
    match batches:
        case Tensor() as x, Tensor() as y:
            return x.ndim != y.ndim or x.dtype != y.dtype
    return False


def _divided(data: Tensor | Mapping[str, Any]) -> list[Any]:
    if not tensors_in(data):
        raise TypeError('batches holds no tensor; a tokenizer needs return_tensors="pt"')
    lengths = {len(x) if x.ndim else 0 for x in tensors_in(data)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "batches is one tensor or dict, whose tensors must have the same number of samples, "
            f"and at least one; they have {sorted(lengths)}"
        )
    whole = data if isinstance(data, Tensor) else dict(data)

    def part(first: int) -> Any:
        return pytree.tree_map_only(Tensor, lambda x: x[first : first + _BATCH_SIZE], whole)

    return [*map(part, range(0, lengths.pop(), _BATCH_SIZE))]
