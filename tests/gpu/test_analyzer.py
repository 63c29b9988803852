"""The number of streams, against brute force and against limits worked out by hand."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pysdnn.gpu.concurrency.analyzer import Limits, TrackedKernel, analyze, analyze_timings

H100 = Limits(132, 2048, 228 << 10, 65536, 32, queues=32)
T4 = Limits(40, 1024, 64 << 10, 65536, 16, queues=8)


def kernel(blocks, threads=256, registers=32, shared=0, seconds=1e-4):
    return TrackedKernel("kernel", blocks, threads, registers, shared, seconds)


FILLING = kernel(100_000, seconds=1e-3)
SMALL = kernel(66, seconds=1e-5)  # half a block on each of an H100's multiprocessors


@pytest.mark.parametrize(
    ("kernels", "limits", "interval", "streams", "limit"),
    [
        ([FILLING], H100, None, 1, "threads"),
        ([SMALL], H100, None, 16, "threads"),  # 2048 / 128
        ([SMALL, FILLING], H100, None, 1, "threads"),
        ([kernel(1), kernel(100_000, registers=40)], H100, None, 1, "registers"),
        ([SMALL], H100, 4e-6, 3, "launch interval"),
        ([SMALL], H100._replace(queues=8), None, 8, "work queues"),
        ([kernel(132, registers=80)], H100, None, 3, "registers"),  # 65536 / 20480
        ([kernel(132, 128, shared=50 << 10)], H100, None, 4, "shared memory"),  # 228 / 50
        ([kernel(132 * 6, 32)], H100, None, 5, "resident blocks"),  # 32 / 6
        ([kernel(100_000, registers=128)], H100, None, 1, "registers"),  # two blocks take them all
        ([kernel(40)], T4, None, 4, "threads"),
        ([kernel(20, 100)], T4, None, 8, "work queues"),
        # Three blocks of the long kernel leave 256 threads, for two of the short one's halves.
        ([kernel(120, seconds=1), kernel(20)], T4, None, 3, "threads"),
    ],
)
def test_real_devices(kernels, limits, interval, streams, limit):
    assert analyze(kernels, limits, interval) == (streams, limit, tuple(kernels))


KERNELS = st.builds(
    kernel,
    st.integers(1, 150),
    st.sampled_from([32, 128, 512]),
    st.sampled_from([16, 64, 128]),
    st.sampled_from([0, 9000, 40_000]),
    st.floats(1e-6, 1e-4),
)


@given(
    st.lists(KERNELS, min_size=1, max_size=3, unique_by=(lambda k: k[1:5], lambda k: k.seconds)),
    st.sampled_from([None, 2e-5]),
)
def test_against_brute_force(kernels, interval):
    def blocks_each(k):
        by_shared = T4.shared_bytes // k.shared_bytes if k.shared_bytes else 99
        occupancy = min(1024 // k.threads, 65536 // (k.registers * k.threads), by_shared, 16)
        return min(k.blocks, 40 * occupancy)  # in fortieths

    def total(counts, of):
        return sum(n * blocks_each(k) * of(k) for n, k in zip(counts, kernels, strict=True))

    def fits(counts):
        return (
            sum(counts) <= 8
            and counts[kernels.index(max(kernels, key=lambda k: k.seconds))] >= 1
            and total(counts, lambda k: k.threads) <= 40 * 1024
            and total(counts, lambda k: k.shared_bytes) <= 40 * T4.shared_bytes
            and total(counts, lambda k: k.registers * k.threads) <= 40 * 65536
            and total(counts, lambda k: 1) <= 40 * 16
        )

    ranges = [range(1 + (math.ceil(k.seconds / interval) if interval else 8)) for k in kernels]
    feasible = filter(fits, itertools.product(*ranges))
    best = max(feasible, key=lambda counts: (total(counts, lambda k: k.threads), -sum(counts)))
    longest = max(kernels, key=lambda k: k.seconds)
    fills = blocks_each(longest) == blocks_each(longest._replace(blocks=10**6))
    assert analyze(kernels, T4, interval).streams == (1 if fills else sum(best))


def test_timings_alone():
    assert analyze_timings(50e-6, 20e-6, T4) == (3, "launch interval", ())
    assert analyze_timings(1e-6, 20e-6, T4).streams == 1
    assert analyze_timings(1, 20e-6, T4) == (8, "work queues", ())
