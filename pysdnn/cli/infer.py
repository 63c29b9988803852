"""Run a file of samples through a model, and write the results."""

import argparse
import math
import sys
import time
from pathlib import Path

import scipy.sparse

from pysdnn.cli import options as shared
from pysdnn.formats import load, samples
from pysdnn.formats.matrices import TEXT_SUFFIXES, suffix_of
from pysdnn.inference import infer


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add(
        "input",
        type=Path,
        metavar="INPUT",
        help="one row a sample: .npy, .npz, .mtx, .smtx, IDX, or dense rows or triples in .csv or "
        ".tsv; any may be gzipped",
    )
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="dense in .npy, .csv, .tsv or .txt, or sparse in .npz or .mtx; add .gz to compress",
    )
    add(
        "--divide-by",
        type=shared.divisor,
        metavar="D",
        help="scale the inputs first, as 255 does pixels",
    )
    add("--samples", type=shared.count, metavar="N", help="for triples whose last rows are empty")
    shared.add_device_options(parser)
    shared.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    """Read, run and write."""
    samples.check_result_name(options.output)
    shared.check_output(options.output, [options.model, options.input])
    shared.check_device_options(options)

    net = load(options.model)
    inputs = math.prod(net.input_shape)
    x = samples.read_samples(options.input, shared.hints_of(options), inputs, options.samples)
    if options.samples not in (None, x.shape[0]):
        raise ValueError(f"--samples is {options.samples}, but {options.input} has {x.shape[0]}")
    if (
        scipy.sparse.issparse(x)
        and not options.format
        and suffix_of(options.input) in TEXT_SUFFIXES
    ):
        shared.note(f"{options.input} was read as triples of sample, input and value")
    x = samples.divided(x, options.divide_by)

    start = time.perf_counter()
    y = infer(
        net,
        x,
        device=options.device,
        threads=options.threads,
        sparse_output=suffix_of(options.output) in samples.SPARSE_SUFFIXES,
        progress=sys.stderr.isatty(),
    )
    seconds = time.perf_counter() - start
    samples.write_results(options.output, y)
    print(f"Wrote {options.output}: {y.shape[0]:,} x {y.shape[1]:,}, inferred in {seconds:.3g} s")
    return 0
