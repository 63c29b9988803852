"""Runs a model's batches as far as some layers, without running its earlier blocks again.

The model's own `forward` always runs, so that masks and other arguments are as it makes them. Each
block in a chain of finished ones just returns what the last of them gave for that batch.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from pysdnn.torch.batches import Batch
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.pruning.shortcuts import Shortcuts
from pysdnn.torch.pruning.tracing import observing

# It takes the layer, the module, the numbers of the batch and the call, the input, the output,
# and the shortcut that is added to that or None.
OnCall: TypeAlias = Callable[[Layer, nn.Module, tuple[int, int], Tensor, Tensor, Any], None]
Calls: TypeAlias = Mapping[Layer, Sequence[int]]  # how many each layer gets, by batch


class _Enough(BaseException):
    """Ends a forward pass. No model's `except Exception` catches it."""


class Replay:
    """One model's passes over some batches.

    Attributes:
        skipped: The names of the blocks that do not run.
        outputs: Of the last of those, by batch.
    """

    def __init__(
        self, model: nn.Module, batches: Sequence[Batch], residual: Container[Layer] = ()
    ) -> None:
        """A `residual` layer's call is reported only once its shortcut is known."""
        self._model, self._batches, self._residual = model, batches, residual
        self.skipped: Sequence[str] = ()
        self.outputs: dict[int, Any] = {}

    @torch.no_grad()
    def run(self, calls: Calls, on_call: OnCall, then_skip: Sequence[str] | None = None) -> None:
        """Run each batch until these layers have had their calls.

        Later runs skip the blocks `then_skip`, which must end before the layers start.
        """
        is_new = then_skip is not None and then_skip != self.skipped
        kept = then_skip[-1:] if then_skip and is_new else ()
        for number in range(len(self._batches)):
            with outputs_of(self._model, kept) as outputs:
                self._run_batch(number, calls, on_call)
            if is_new:
                self.outputs[number] = next(iter(outputs.values()), None)
        self.skipped = self.skipped if then_skip is None else then_skip

    def _run_batch(self, number: int, calls: Calls, on_call: OnCall) -> None:
        seen, shortcuts = Counter[Layer](), Shortcuts()

        def watch(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> None:
            def report(shortcut: Tensor | None) -> None:
                on_call(layer, module, (number, seen[layer]), x, y, shortcut)
                seen[layer] += 1
                if all(seen[it] >= counts[number] for it, counts in calls.items()):
                    raise _Enough

            shortcuts.follow(y, report) if layer in self._residual else report(None)

        with contextlib.ExitStack() as stack, contextlib.suppress(_Enough):
            stack.enter_context(observing(calls, watch))
            stack.enter_context(shortcuts)
            if (known := self.outputs.get(number)) is not None:
                for name in self.skipped:
                    stack.enter_context(_returning(self._model.get_submodule(name), known))
            self._batches[number].feed(self._model)


@contextlib.contextmanager
def outputs_of(model: nn.Module, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield a dict that receives a copy of what each of these modules returns."""
    outputs: dict[str, Any] = {}

    def hook_for(name: str) -> Any:
        return lambda module, args, output: outputs.update({name: _cloned(output)})

    with contextlib.ExitStack() as hooks:
        for name in names:
            module = model.get_submodule(name)
            hooks.push(module.register_forward_hook(hook_for(name), prepend=True))
        yield outputs


@contextlib.contextmanager
def _returning(module: nn.Module, output: Any) -> Iterator[None]:
    own = vars(module)
    before = {name: own[name] for name in own.keys() & {"forward"}}
    own["forward"] = lambda *args, **kwargs: _cloned(output)
    try:
        yield
    finally:
        del own["forward"]
        own |= before


def _cloned(output: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.clone, output)
