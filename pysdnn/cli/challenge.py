"""Run the Sparse DNN Graph Challenge, and check the answer."""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysdnn import challenge, core, gpu
from pysdnn.challenge import official
from pysdnn.challenge.facts import OFFICIAL_DEPTHS, SAMPLES, SIZES, check_depth
from pysdnn.cli import options as shared
from pysdnn.cli.table import print_table
from pysdnn.inference import infer, infer_and_report
from pysdnn.model import Network
from pysdnn.placement import choose_gpu
from pysdnn.progress import progress_bar


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--neurons", type=int, choices=SIZES, default=1024, help="a layer's width (default 1024)")
    add(
        "--layers",
        type=int,
        default=120,
        metavar="L",
        help="120 (the default), 480 or 1920; any other depth runs unchecked",
    )
    shared.add_device_options(parser)
    add("--mnist", type=Path, metavar="DIR", help="make the inputs from the MNIST files in DIR")
    add("--data", type=Path, metavar="DIR", help="run the official files in DIR")
    add("--export", type=Path, metavar="DIR", help="also write the official files to DIR")
    add("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    """Run the challenge and print the result. The status is 1 if the answer is wrong."""
    _check_options(options)
    neurons, layers, progress = options.neurons, options.layers, sys.stderr.isatty()
    expected = None
    if options.data:
        only_layers = options.data.is_file() or options.data.name == f"neuron{neurons}"
        folder = options.data.parent if only_layers else options.data
        with contextlib.suppress(FileNotFoundError):
            if layers in OFFICIAL_DEPTHS:
                expected = challenge.read_categories(folder, neurons, layers)
        x = challenge.read_inputs(folder, neurons)
        net = challenge.read_network(options.data, neurons, layers, progress=progress)
    else:
        x = challenge.inputs(neurons, options.mnist, progress=progress)
        net = challenge.network(neurons, layers, progress=progress)
    if options.export:
        official.write_problem(options.export, neurons, layers, x, progress)

    found, result = _measure(net, x, options, progress)
    result["correct"], verdict = _judge(found, expected, neurons, layers)
    if options.export and result["correct"]:
        official.write_categories(options.export, neurons, layers, found)
    if options.json:
        print(json.dumps(result, indent=2))
    else:
        _print_result(result, verdict)
    return int(result["correct"] is False)


def _check_options(options: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail only after the data had been made."""
    check_depth(options.layers)
    if options.data and (options.mnist or options.export):
        raise ValueError("--mnist and --export are for generated data; leave them out with --data")
    if options.data and not options.data.exists():
        raise FileNotFoundError(f"--data names {options.data}, which does not exist")
    shared.check_device_options(options)
    if options.export and options.export.is_file():
        raise ValueError(f"--export names the file {options.export}; name a folder")
    if options.export:
        options.export.mkdir(parents=True, exist_ok=True)


def _measure(
    net: Network, x: Any, options: argparse.Namespace, progress: bool
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    # The challenge times inference alone. A first run compiles, uploads and tunes.
    chosen = choose_gpu(options.device, net._packed, SAMPLES)
    if chosen:
        with contextlib.suppress(*gpu.CANNOT_SERVE):
            infer(net, x, device=chosen.device, sparse_output=True)
    with progress_bar("inference", SAMPLES, "samples", progress) as show:
        start = time.perf_counter()
        y, report = infer_and_report(
            net, x, options.device, options.threads, sparse_output=True, on_progress=show
        )
        seconds = time.perf_counter() - start

    assert report.multiply_adds is not None
    found = challenge.categories(y)
    on_gpu = chosen if report.device != "cpu" else None
    return found, {
        "neurons": options.neurons,
        "layers": options.layers,
        "samples": SAMPLES,
        "edges": net.nnz,
        "device": report.device,
        "gpu": on_gpu.name if on_gpu else None,
        "instruction_set": f"sm_{on_gpu.architecture}" if on_gpu else core.isa(),
        "threads": report.threads,
        "seconds": seconds,
        "edges_per_second": SAMPLES * net.nnz / seconds,
        "multiply_adds": report.multiply_adds,
        "multiply_adds_per_second": report.multiply_adds / seconds,
        "categories": len(found),
        "checksum": challenge.checksum(found),
    }


def _judge(
    found: NDArray[np.int64], expected: NDArray[np.int64] | None, neurons: int, layers: int
) -> tuple[bool | None, str]:
    if layers not in OFFICIAL_DEPTHS:
        return None, "unchecked: there is no official answer at this depth"
    if expected is not None:
        correct = np.array_equal(found, expected)
        standard = official.categories_name(neurons, layers)
    else:
        correct = challenge.checksum(found) == SIZES[neurons].categories_sha256
        # Only for 1024 neurons is the checksum that of a file from the challenge's organisers.
        standard = f"the {'official' if neurons == 1024 else 'known'} answer's checksum"
    return correct, f"matching {standard}" if correct else f"WRONG: they do not match {standard}"


def _print_result(result: dict[str, Any], verdict: str) -> None:
    print(
        "Sparse DNN Graph Challenge: {neurons} neurons x {layers} layers, "
        "{samples:,} inputs".format(**result)
    )
    print_table(
        [
            ("device", result["device"] + (f" ({result['gpu']})" if result["gpu"] else "")),
            ("instruction set", result["instruction_set"]),
            ("threads", result["threads"]),
            ("seconds", f"{result['seconds']:.3f}"),
            ("challenge rate", f"{result['edges_per_second'] / 1e9:,.1f} giga-edges a second"),
            (
                "executed",
                f"{result['multiply_adds_per_second'] / 1e9:,.1f} G multiply-adds a second",
            ),
            ("categories", f"{result['categories']:,}, {verdict}"),
        ]
    )
