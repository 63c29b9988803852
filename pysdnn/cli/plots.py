"""Draws the commands' pictures with Matplotlib, which is loaded only here and needs no screen."""

from pathlib import Path
from typing import Any

import numpy as np

from pysdnn.atomic_write import atomic_write
from pysdnn.formats import require
from pysdnn.model import Network

_SUFFIXES = (".png", ".svg", ".pdf")
_MOST_LAYERS = 6
_MOST_PIXELS = 512


def check_name(path: Path) -> None:
    """Refuse now a picture that could not be drawn later."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--plot names {path}; end it in one of {', '.join(_SUFFIXES)}")
    require("matplotlib", "plot")


def draw_patterns(net: Network, path: Path) -> None:
    """Draw layers' edges as given, and with the outputs in the order of their panels."""
    last = len(net.layers) - 1
    shown = np.unique(np.linspace(0, last, _MOST_LAYERS).round().astype(int)).tolist()
    figure = _new_figure(9, 3.6 * len(shown))
    for number, pair in zip(shown, figure.subplots(len(shown), 2, squeeze=False), strict=True):
        layer = net.layers[number]
        starts, inputs, _ = layer._packed.read_weight()
        outputs = np.repeat(np.arange(layer.shape[1]), np.diff(starts))
        places = np.argsort(layer._packed.output_order())
        _draw_edges(pair[0], inputs, outputs, layer.shape)
        _draw_edges(pair[1], inputs, places[outputs], layer.shape)
        pair[0].set(title=f"Layer {number}: {layer.nnz:,} edges", xlabel="output", ylabel="input")
        pair[1].set(title=f"In panels: {layer._packed.panel_count:,}", xlabel="place in panels")
    if len(shown) <= last:
        figure.suptitle(f"{len(shown)} of {last + 1:,} layers")
    _save(figure, path)


def _draw_edges(axes: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> None:
    # Each pixel covers a whole number of neurons, or the picture would show false stripes.
    steps = [-(-size // _MOST_PIXELS) for size in shape]
    edges = [np.arange(0, size + step, step) for size, step in zip(shape, steps, strict=True)]
    counts, *_ = np.histogram2d(rows, columns, edges)
    extent = (0, edges[1][-1], edges[0][-1], 0)
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.imshow(counts, cmap="Greys", vmin=0, aspect="auto", extent=extent, interpolation="nearest")


def _new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=150, layout="constrained")


def _save(figure: Any, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
