"""The kernel analyzer: how many of a loop's kernels fit on the GPU at once.

Kernel i has B blocks of t threads, and puts b = B / S of them on each of S multiprocessors, up to
its occupancy. The counts n of concurrent instances maximise the resident threads, the sum of n t b,
within a multiprocessor's threads, shared memory, registers and blocks. Their sum is the number of
streams. Everything is multiplied by S here, so the program has whole coefficients.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pysdnn.gpu.sizes import WARP, round_up

_RESOURCES = ("threads", "shared memory", "registers", "resident blocks")
_REGISTERS_AT_ONCE = 256  # a warp's allocation is a multiple of this
_MOST_KERNELS = 32  # the longest; a deep network's others would only slow the solver


class Limits(NamedTuple):
    """What a device has: the middle four are one multiprocessor's."""

    multiprocessors: int
    threads: int
    shared_bytes: int
    registers: int
    blocks: int
    queues: int  # the streams that the hardware keeps apart


class TrackedKernel(NamedTuple):
    """One launch of a loop."""

    name: str
    blocks: int
    threads: int  # in a block
    registers: int  # of a thread
    shared_bytes: int  # of a block
    seconds: float


class StreamPlan(NamedTuple):
    """How a loop runs.

    Attributes:
        limit: What decided the count: "threads", "shared memory", "registers", "resident blocks",
            "work queues", "launch interval", "pieces", "measured slower" or "forced".
    """

    streams: int
    limit: str
    kernels: tuple[TrackedKernel, ...] = ()


def analyze(
    kernels: Sequence[TrackedKernel], limits: Limits, launch_seconds: float | None
) -> StreamPlan:
    """Plan a loop. `launch_seconds` is the host's time for a launch, or None under graph replay."""
    longest_of_shape = {kernel[1:5]: kernel for kernel in sorted(kernels, key=lambda k: k.seconds)}
    chosen = sorted(longest_of_shape.values(), key=_size, reverse=True)[:_MOST_KERNELS]
    demands = tuple(_demand(kernel, limits) for kernel in chosen)
    if _demand(chosen[0]._replace(blocks=chosen[0].blocks + 1), limits) == demands[0]:
        # It fills the device, and the room that it leaves for tiny kernels is not worth a stream.
        shares = np.divide(demands[0], limits[1:5])
        return StreamPlan(1, _RESOURCES[int(shares.argmax())], tuple(kernels))
    most = tuple(_in_flight(kernel.seconds, launch_seconds, limits) for kernel in chosen)
    return StreamPlan(*_solve(demands, most, limits), tuple(kernels))


def analyze_timings(seconds: float, launch_seconds: float, limits: Limits) -> StreamPlan:
    """Plan for pieces whose kernels are unknown: as many as the host can keep in flight."""
    count = _in_flight(seconds, launch_seconds, limits)
    return StreamPlan(count, "work queues" if count == limits.queues else "launch interval")


def _size(kernel: TrackedKernel) -> tuple[float, int]:
    return kernel.seconds, kernel.blocks * kernel.threads  # a captured piece's times are all equal


def _in_flight(seconds: float, launch_seconds: float | None, limits: Limits) -> int:
    if not launch_seconds:
        return limits.queues
    return max(1, min(math.ceil(seconds / launch_seconds), limits.queues))


def _demand(kernel: TrackedKernel, limits: Limits) -> tuple[int, ...]:
    """Return what one instance takes of each resource, over the whole device."""
    threads = round_up(kernel.threads, WARP)
    registers = threads // WARP * round_up(kernel.registers * WARP, _REGISTERS_AT_ONCE)
    a_block = threads, kernel.shared_bytes, registers, 1
    occupancy = min(has // needs for has, needs in zip(limits[1:5], a_block, strict=True) if needs)
    resident = min(kernel.blocks, occupancy * limits.multiprocessors)
    return tuple(resident * needs for needs in a_block)


@functools.lru_cache(256)
def _solve(
    demands: tuple[tuple[int, ...], ...], most: tuple[int, ...], limits: Limits
) -> tuple[int, str]:
    """The first kernel is the longest, and must run: or a tiny one would crowd out a huge one."""
    taken = np.array(demands).T  # (resources, kernels)
    room = np.array(limits[1:5]) * limits.multiprocessors
    if (limits.queues * taken.max(axis=1) <= room).all():
        count = min(sum(most), limits.queues)
        return count, "work queues" if count == limits.queues else "launch interval"
    from scipy.optimize import Bounds, LinearConstraint, milp  # which takes a while to import

    ones = np.ones(len(demands))
    found = milp(
        ones - (limits.queues + 1) * taken[0] / WARP,  # of equal threads, the fewest streams
        constraints=LinearConstraint(np.vstack([taken, ones]), ub=[*room, limits.queues]),
        integrality=ones,
        bounds=Bounds(np.arange(len(demands)) == 0, most),
        options={"mip_rel_gap": 0},
    )
    counts = np.round(found.x).astype(int)
    count, held_back = int(counts.sum()), np.flatnonzero(counts < most)
    if count == limits.queues:
        return count, "work queues"
    if len(held_back) == 0:
        return count, "launch interval"
    return count, _RESOURCES[int(np.argmax((taken @ counts + taken[:, held_back[0]]) / room))]
