"""Times networks against each other, or against dense NumPy products of the same weights."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import threadpoolctl

from pysdnn.arrays import as_floats
from pysdnn.inference import infer, infer_and_report
from pysdnn.model import Layer, Network

_MAX_DENSE_BYTES = 2 << 30
_BURST_SECONDS = 0.08
_ROUNDS = 3
_SETTLE_SECONDS = 0.15  # BLAS threads spin after their work, and would take our cores


def dense_bytes(layer: Layer) -> int:
    """Return the size of a layer's weight and bias as dense float32."""
    return 4 * (layer.shape[0] + 1) * layer.shape[1]


def race(net: Network, batch: int, threads: int) -> dict[str, Any]:
    """Return the median seconds of each, timed in turns. Dense is None if it would not fit."""
    x = np.random.default_rng(0).random((batch, math.prod(net.input_shape)), np.float32)
    y, report = infer_and_report(net, x, "cpu", threads)
    calls = [lambda: infer(net, x, device="cpu", threads=threads, out=y)]
    if sum(map(dense_bytes, net.layers)) <= _MAX_DENSE_BYTES:
        calls.append(_dense_products(net, batch))

    with threadpoolctl.threadpool_limits(threads):
        ours, *dense = _in_turns(calls, _SETTLE_SECONDS * (threads > 1))
    return {
        "batch": batch,
        "seconds": ours,
        "dense_seconds": dense[0] if dense else None,
        "samples_died": report.multiply_adds != batch * net.nnz,
    }


def compare(nets: Sequence[Network], x: Any, threads: int | None) -> list[float]:
    """Return each network's median seconds for the same samples, on the CPU."""
    rows = as_floats(x.toarray() if scipy.sparse.issparse(x) else x, "x")
    calls = [functools.partial(infer, net, rows, device="cpu", threads=threads) for net in nets]
    return _in_turns(calls, 0)


def duration(seconds: float) -> str:
    """Write a time with three digits and its unit."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def _dense_products(net: Network, batch: int) -> Callable[[], Any]:
    """Dense is spared the biases and activations, which NumPy could not fuse."""
    rng = np.random.default_rng(0)
    widths = {size for layer in net.layers for size in layer.shape}
    inputs = {width: rng.random((batch, width), np.float32) for width in widths}
    outputs = {width: np.empty((batch, width), np.float32) for width in widths}
    steps = [
        (inputs[layer.shape[0]], layer.weight.toarray(), outputs[layer.shape[1]])
        for layer in net.layers
    ]
    return lambda: [np.matmul(*step) for step in steps]


def _in_turns(calls: Sequence[Callable[[], Any]], pause: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, seconds in zip(calls, times, strict=True):
            seconds += _burst(call)
        time.sleep(pause)
    return list(map(statistics.median, times))


def _burst(call: Callable[[], Any]) -> list[float]:
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _BURST_SECONDS:
        call()
        stamps.append(time.perf_counter())
    return list(np.diff(stamps).tolist())
