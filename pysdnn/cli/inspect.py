"""List a model's layers, time it against dense, or draw its patterns."""

import argparse
import collections
import json
from pathlib import Path
from typing import Any

from pysdnn import core
from pysdnn.cli import options as shared
from pysdnn.cli import plots, timing
from pysdnn.cli.table import print_columns
from pysdnn.formats import load
from pysdnn.model import Layer

_BATCHES = (1, 32, 256)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("--time", action="store_true", help="measure it against dense NumPy, on this CPU")
    add("--threads", type=int, metavar="T", help="for --time (default: all that are allowed)")
    add("--plot", type=Path, metavar="FILE", help="draw the patterns, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    """Print the report."""
    shared.check_device_options(options)
    if options.plot:
        plots.check_name(options.plot)
        shared.check_output(options.plot, [options.model])
    net = load(options.model)
    report: dict[str, Any] = {
        "input_shape": net.input_shape,
        "edges": net.nnz,
        "file_bytes": options.model.stat().st_size,
        "dense_bytes": sum(timing.dense_bytes(layer) for layer in net.layers),
        "layers": [_describe(layer) for layer in net.layers],
    }
    if options.time:
        report["threads"] = options.threads or core.default_threads()
        report["times"] = [timing.race(net, batch, report["threads"]) for batch in _BATCHES]
    if options.plot:
        plots.draw_patterns(net, options.plot)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print_layers(report)
        if options.time:
            _print_times(report)
    return 0


def _describe(layer: Layer) -> dict[str, Any]:
    inputs, outputs = layer.shape
    return {
        "kind": layer.kind,
        "inputs": inputs,
        "outputs": outputs,
        "edges": layer.nnz,
        "sparsity": 1 - layer.nnz / (inputs * outputs),
        "activation": layer.activation,
        "cap": layer.cap,
        "panels": dict(collections.Counter(layer._packed.panel_widths())),
        "padding": layer._packed.weight_count - layer.nnz,
        "bytes": layer._packed.packed_bytes,
    }


def _print_layers(report: dict[str, Any]) -> None:
    header = ("layer", "inputs", "outputs", "edges", "sparsity", "activation", "cap")
    rows = [
        (
            number,
            layer["inputs"],
            layer["outputs"],
            f"{layer['edges']:,}",
            f"{layer['sparsity']:.1%}",
            layer["activation"] or "-",
            "-" if layer["cap"] is None else f"{layer['cap']:g}",
            ", ".join(f"{count} x {width}" for width, count in layer["panels"].items()),
            f"{layer['padding']:,}",
            f"{layer['bytes']:,}",
        )
        for number, layer in enumerate(report["layers"])
    ]
    print_columns((*header, "panels x outputs", "padding", "packed bytes"), rows)
    print(
        "\n{edges:,} edges in a file of {file_bytes:,} bytes; dense float32 would take "
        "{dense_bytes:,}".format(**report)
    )


def _print_times(report: dict[str, Any]) -> None:
    print(f"\nRandom samples, on {report['threads']} thread{'s' * (report['threads'] > 1)}:")
    rows = []
    for time in report["times"]:
        ours, dense = time["seconds"], time["dense_seconds"]
        against = (timing.duration(dense), f"{dense / ours:.2f}") if dense else ("too large", "-")
        rows.append((time["batch"], timing.duration(ours), *against))
    print_columns(("batch", "pysdnn", "dense", "speed-up"), rows)
    if any(time["samples_died"] for time in report["times"]):
        shared.note(
            "some random samples became zero and were dropped, so real ones may take longer"
        )
