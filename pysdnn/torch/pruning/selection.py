"""Finds the layers of a model that may be pruned, and the budget that each belongs to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pysdnn.torch import matrices
from pysdnn.training import checks

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_TRANSFORMER_BLOCKS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)


@dataclass(eq=False)
class Layer:
    """One weight, and the modules that multiply by it. There are several where it is tied."""

    names: list[str]
    modules: list[Any]
    shape: tuple[int, int]  # of its matrix

    @property
    def name(self) -> str:
        """The first module's."""
        return self.names[0]

    @property
    def module(self) -> Any:
        """The first."""
        return self.modules[0]

    @property
    def size(self) -> int:
        """The number of weights, zeros included."""
        return self.shape[0] * self.shape[1]

    @property
    def matrix(self) -> Tensor:
        """The weight, as (outputs, inputs)."""
        return matrices.matrix_of(self.module)

    @torch.no_grad()
    def write(self, matrix: Tensor) -> None:
        """Replace the weight's values."""
        self.module.weight.copy_(matrices.like_weight(self.module, matrix))


class Budget(NamedTuple):
    """Layers that together keep a share of their weights."""

    layers: list[Layer]
    keep: float


def find_layers(model: nn.Module) -> list[Layer]:
    """Return the model's linear layers and convolutions, in the order of its modules."""
    found: dict[int, Layer] = {}
    for name, part in model.named_modules(remove_duplicate=False):
        if matrices.has_matrix(part) and _is_ordinary(part.weight):
            outputs, inputs = matrices.matrix_of(part).shape
            layer = found.setdefault(id(part.weight), Layer([], [], (outputs, inputs)))
            layer.names.append(name)
            layer.modules += [part] * (part not in layer.modules)
    return list(found.values())


def checked_shares(keep: float | Mapping[str, float], skip: Iterable[str]) -> dict[str, float]:
    """Return the share that each pattern keeps, with 1 for those to skip. The last wins."""
    given = dict(keep) if isinstance(keep, Mapping) else {"*": keep}
    skipped = [skip] if isinstance(skip, str) else list(skip or ())
    for pattern in (*given, *skipped):
        if not isinstance(pattern, str):
            raise TypeError(f"layers are named by strings, and {pattern!r} is not one")
    shares = {it: checks.fraction(given[it], "keep") for it in given if it not in skipped}
    if not shares:
        raise ValueError("no layer is left to prune: keep is empty, or skip has all that it names")
    return shares | dict.fromkeys(skipped, 1.0)


def budgets_of(model: nn.Module, layers: Sequence[Layer], shares: dict[str, float]) -> list[Budget]:
    """Sort layers, given in the order of their calls, into a budget for each pattern."""
    if not layers:
        raise ValueError("the model has no linear layer or convolution with an ordinary weight")
    embeddings = tied_to_other_kinds(model, layers)
    spared = {*embeddings, *_first_convolution(layers), *_head(model, layers)}
    spared |= set(filter(_is_depthwise, layers))
    if len(spared) == len(layers):  # so small a model would otherwise come back as it is
        spared = embeddings

    pattern_of: dict[Layer, str] = {}
    for pattern in shares:
        named = [it for it in layers if any(_matches(name, pattern) for name in it.names)]
        if not named and not any(_matches(name, pattern) for name, _ in model.named_modules()):
            examples = ", ".join(repr(it.name) for it in layers[:3])
            hint = f"the first are {examples}"
            if any(_matches(it.name, f"*.{pattern}") for it in layers):
                hint = f"for all that end so, give '*.{pattern}'"
            raise ValueError(f"no layer is named {pattern!r}; {hint}")
        pattern_of |= {it: pattern for it in named if it not in spared or pattern in it.names}
    members = defaultdict(list)
    for layer in filter(pattern_of.__contains__, layers):
        members[pattern_of[layer]].append(layer)
    budgets = [Budget(own, shares[it]) for it, own in members.items() if shares[it] < 1]
    if not budgets and any(share < 1 for share in shares.values()):
        raise ValueError(
            "no layer is left to prune. The first convolution, depthwise ones, the head and tied "
            "embeddings are pruned only if keep gives their full names, as in keep={'fc': 0.5}"
        )
    return budgets


def _is_ordinary(weight: Any) -> bool:
    is_dense = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_dense and weight.is_floating_point() and weight.numel() > 0


def _matches(name: str, pattern: str) -> bool:
    """A module's name stands for every layer inside it."""
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def tied_to_other_kinds(model: nn.Module, layers: Sequence[Layer]) -> set[Layer]:
    """Return the layers whose weight is also an embedding's, or another such module's."""
    others = (part for part in model.modules() if not matrices.has_matrix(part))
    held = {id(tensor) for part in others for tensor in part.parameters(recurse=False)}
    return {layer for layer in layers if id(layer.module.weight) in held}


def _first_convolution(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers[:1] if isinstance(layer.module, matrices.Convolution)]


def _is_depthwise(layer: Layer) -> bool:
    return 1 < matrices.group_count(layer.module) == layer.module.in_channels


def _head(model: nn.Module, layers: Sequence[Layer]) -> list[Layer]:
    """What Hugging Face adds to a base model, or else the last layer unless it ends a block."""
    base = getattr(model, "base_model", model)
    if isinstance(base, nn.Module) and base is not model:
        inside = set(base.modules())
        return [layer for layer in layers if layer.module not in inside]
    counts, path = Counter(map(type, model.modules())), layers[-1].name.split(".")
    for length in range(len(path)):
        parent = model.get_submodule(".".join(path[:length]))
        repeats = counts[type(parent)] > 1 and not isinstance(parent, _CONTAINERS)
        if repeats or isinstance(parent, _TRANSFORMER_BLOCKS):
            return []
    return [layers[-1]]
