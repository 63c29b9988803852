"""Divides a model into blocks that are refitted in turn, and finds what each need not run again."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pysdnn.torch.batches import Batch, tensors_in
from pysdnn.torch.matrices import has_matrix
from pysdnn.torch.pruning.replay import Replay, outputs_of
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.pruning.tracing import observing

_MOST_LAYERS = 10  # in a block: a transformer decoder's has that many


class Block(NamedTuple):
    """Layers in the order of their calls, and the modules before them that `Replay` may skip."""

    layers: list[Layer]
    skipped: list[str]


class _Call(NamedTuple):
    """A call of an outermost module with few layers."""

    name: str
    follows: bool  # it takes the previous one's output, and returns the same type
    layers: list[Layer]  # those first called since the previous one ended


@torch.no_grad()
def blocks_of(model: nn.Module, layers: Sequence[Layer], batch: Batch) -> list[Block]:
    """Return the blocks in order. Any layers that this batch does not call are the last."""
    blocks, chain = [], list[str]()
    calls = _outermost_calls(model, layers, batch)
    counts = Counter(call.name for call in calls)
    for name, follows, own in calls:
        blocks += [Block(own, chain)] if own else []
        chain = [] if counts[name] > 1 else [*chain, name] if follows else [name]

    inputs = defaultdict[Layer, list[float]](list)
    ends = [name for block in blocks for name in block.skipped[-1:]]
    with (
        outputs_of(model, ends) as outputs,
        observing(layers, lambda layer, _, x, y: inputs[layer].append(_checksum(x))),
    ):
        batch.feed(model)
    # A long skip connection would read a skipped module's output, and only a trial shows that.
    # The next block's first pass still skips this one's modules.
    for block, later in itertools.zip_longest(blocks, blocks[1:]):
        if block.skipped:
            trial = Replay(model, [batch])
            trial.skipped, trial.outputs = block.skipped, {0: outputs[block.skipped[-1]]}
            tried = [*block.layers, *(later.layers if later else ())]
            if not _gives(trial, {layer: inputs[layer] for layer in tried}):
                block.skipped.clear()
    return blocks + [Block([layer], []) for layer in layers if layer not in inputs]


@torch.no_grad()
def block_names(model: nn.Module, layers: Sequence[Layer], batch: Batch) -> list[str]:
    """Return the outermost small modules that are called once, and hold several of the layers."""
    calls = _outermost_calls(model, layers, batch)
    counts = Counter(call.name for call in calls)
    return [name for name, _, own in calls if name and counts[name] == 1 and len(own) > 1]


def _gives(trial: Replay, inputs: dict[Layer, list[float]]) -> bool:
    found = defaultdict[Layer, list[float]](list)
    try:
        calls = {layer: [len(own)] for layer, own in inputs.items()}
        trial.run(calls, lambda layer, module, call, x, *_: found[layer].append(_checksum(x)))
    except Exception:  # the model may do anything with an output of the wrong shape
        return False
    return found == inputs


def _checksum(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64))


def _outermost_calls(model: nn.Module, layers: Sequence[Layer], batch: Batch) -> list[_Call]:
    names = {part: name for name, part in model.named_modules() if name and _is_small(part)}
    calls, waiting, recent, depth, previous = [], set(layers), list[Layer](), 0, None

    def note_layer(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> None:
        recent.extend(waiting & {layer})
        waiting.discard(layer)

    def enter(part: nn.Module, args: Any) -> None:
        nonlocal depth
        depth += 1

    def leave(part: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        nonlocal depth, previous
        if not (depth := depth - 1):
            given = {id(x) for x in tensors_in((args, kwargs))}
            takes_it = any(id(x) in given for x in tensors_in(previous)[:1])
            calls.append(_Call(names[part], takes_it and type(output) is type(previous), [*recent]))
            previous = output
            recent.clear()

    with contextlib.ExitStack() as hooks:
        for part in names:
            hooks.push(part.register_forward_pre_hook(enter))
            hooks.push(part.register_forward_hook(leave, with_kwargs=True))
        with observing(layers, note_layer):
            batch.feed(model)
    return [*calls, _Call("", False, recent)]


def _is_small(module: nn.Module) -> bool:
    return sum(map(has_matrix, module.modules())) <= _MOST_LAYERS
