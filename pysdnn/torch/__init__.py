"""Makes any PyTorch model sparse, trains it so, and runs its sparse layers through pysdnn."""

from typing import TYPE_CHECKING, Any

from pysdnn.utils.optional import require

if not TYPE_CHECKING:
    require("torch", "torch")

from pysdnn.importers.torch.modules import check_module
from pysdnn.torch.fine_tuning.run import fssl
from pysdnn.torch.hooks import keep_off_the_fused_path
from pysdnn.torch.layers import SparseConv1D, SparseConv2d, SparseLinear
from pysdnn.torch.pooling import FastMaxPool2d
from pysdnn.torch.pruning.one_shot import prune
from pysdnn.torch.pruning.report import sparsity
from pysdnn.torch.replacing import accelerate, report_on_layers
from pysdnn.torch.report import Report, report_on_call
from pysdnn.torch.training.conversion import to_dense, trainable
from pysdnn.torch.training.modules import TrainableConv2d, TrainableLinear
from pysdnn.torch.training.regrowth import Regrowth

__all__ = [
    "FastMaxPool2d",
    "Regrowth",
    "Report",
    "SparseConv1D",
    "SparseConv2d",
    "SparseLinear",
    "TrainableConv2d",
    "TrainableLinear",
    "accelerate",
    "explain",
    "fssl",
    "prune",
    "sparsity",
    "to_dense",
    "trainable",
]

_keep_off_the_fused_path = keep_off_the_fused_path  # as version 0.1.0's `torch.save` files name it


def explain(model: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Say which parts of a model pysdnn runs, which it leaves to PyTorch, and why.

    Args:
        model: What `accelerate` or `torch.compile(..., backend="pysdnn")` returned.
        args: A compiled model's inputs. It is called once, and the report is of that call.
        kwargs: Its keyword arguments.
    """
    if args or kwargs:
        if found := report_on_call(lambda: model(*args, **kwargs)):
            return found
    elif hasattr(model, "_torchdynamo_orig_callable") or hasattr(model, "_orig_mod"):
        raise TypeError("a compiled model is explained by calling it; pass its inputs too")
    check_module(model)
    return report_on_layers(model)
