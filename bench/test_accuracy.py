"""`pysdnn.torch.prune` and `fssl` with their defaults: accuracy beside speed.

Every score is of the imported network, on samples that it was not pruned or trained with.
"""

import functools
import pickle
import warnings

import numpy as np
import pytest
import torch
from onnxruntime import quantization

import pysdnn
from bench import runtimes
from bench.conftest import ALL_CORES
from bench.tasks import KEPT, in_pytorch, task_named, with_one_output
from bench.timing import timed

SEEDS = range(3)
CASES = [
    *(("DistilBERT", "magnitude", "weight", keep, 0) for keep in (0.5, 0.3, 0.2, 0.1)),
    ("DistilBERT", "prune", "weight", 0.2, 0),
    *(("DistilBERT", "prune", "weight", 0.1, seed) for seed in SEEDS),
    ("DistilBERT", "fssl", "weight", 0.1, 0),
    *(("DistilBERT", "fssl", "block", keep, 0) for keep in (0.1, 0.2)),
    *(("MiniLM-L6", "prune", "weight", keep, 0) for keep in (0.5, 0.4, 0.2)),
    ("MiniLM-L6", "fssl", "weight", 0.2, 0),
    *(("ResNet-50", "prune", "weight", 0.25, seed) for seed in SEEDS),
    *(("ResNet-8", "fssl", "filter", 0.25, seed) for seed in SEEDS),
]


def imported(task, model):
    return pysdnn.from_torch(with_one_output(model), example=task.timed_input)


def shrunk(folder, name, method, groups, keep, seed):
    """Return the network and the seconds that pruning took. Several benchmarks share them."""
    if not (path := KEPT / f"{name}-{method}-{groups}-{keep}-{seed}.pickle").exists():
        task, options = task_named(name, folder), {"keep": keep, "groups": groups, "seed": seed}
        shrink = pysdnn.torch.fssl if method == "fssl" else pysdnn.torch.prune
        batches = None if method == "magnitude" else task.batches
        seconds, result = timed(lambda: shrink(task.model, batches, **options))
        KEPT.mkdir(parents=True, exist_ok=True)
        net = imported(task, result.model if method == "fssl" else result)
        path.write_bytes(pickle.dumps((net, seconds)))
    return pickle.loads(path.read_bytes())


@pytest.fixture(scope="module")
def dense(tmp_path_factory, real_data):
    """Return a model's score, its network and its ONNX file."""

    @functools.lru_cache(1)
    def forms(name):
        task, path = task_named(name, real_data), tmp_path_factory.mktemp("onnx") / "dense.onnx"
        runtimes.export(with_one_output(task.model), task.timed_input, path)
        return task.score(in_pytorch(task.model)), imported(task, task.model), path

    return forms


def arrays_of(task):
    return {name: tensor.numpy() for name, tensor in task.timed_input.items()}


def runner(net):
    return lambda arrays: pysdnn.infer(net, arrays, device="cpu")


def is_finite(_, outputs):
    assert np.isfinite(outputs).all()


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_accuracy_and_speed(race, record, real_data, dense, case):
    name, method, groups, keep, seed = case
    torch.set_num_threads(ALL_CORES)
    (net, seconds), task = shrunk(real_data, *case), task_named(name, real_data)
    (dense_score, dense_net, path), arrays = dense(name), arrays_of(task)
    peers = {
        "ONNX Runtime": runtimes.onnx_runtime(path, arrays, ALL_CORES),
        "dense": [lambda: runner(dense_net)(arrays)],
    }
    race(lambda: runner(net)(arrays), peers, is_finite, ALL_CORES, rounds=11)
    record(
        "accuracy",
        **{"model": name, "method": method, "groups": groups, "keep": keep, "seed": seed},
        **{"score": task.score(runner(net)), "dense_score": dense_score, "pruning": seconds},
        sizes=list(arrays["x"].shape[: 2 if "mask" in arrays else 1]),
    )


def test_dense_int8(race, record, real_data, dense, tmp_path):
    """Dynamic quantisation, which ONNX Runtime advises for transformers."""
    task, (dense_score, _, path) = task_named("DistilBERT", real_data), dense("DistilBERT")
    arrays, int8 = arrays_of(task), {}
    any_size = runtimes.export(
        with_one_output(task.model), task.timed_input, tmp_path / "open.onnx", open_axes=(0, 1)
    )
    for source in (path, any_size):
        int8[source] = tmp_path / f"int8-{source.name}"
        with warnings.catch_warnings(action="ignore"):
            # Without VNNI, weights of the full range would saturate its sums.
            quantization.quantize_dynamic(source, int8[source], per_channel=True, reduce_range=True)
    (ours,) = runtimes.onnx_runtime(int8[path], arrays, ALL_CORES)
    peers = {"ONNX Runtime": runtimes.onnx_runtime(path, arrays, ALL_CORES)}
    race(ours, peers, is_finite, ALL_CORES, rounds=11)
    session = runtimes.session(int8[any_size], ALL_CORES)
    record(
        "accuracy",
        **{"model": "DistilBERT", "method": "int8", "groups": "", "keep": 1, "seed": 0},
        **{"score": task.score(lambda it: session.run(None, it)[0]), "dense_score": dense_score},
        sizes=[1, 128],
    )


@pytest.mark.parametrize("keep", [0.1, 0.2])
def test_blocks_against_single_weights(race, record, real_data, keep):
    blocks, _ = shrunk(real_data, "DistilBERT", "fssl", "block", keep, 0)
    weights, _ = shrunk(real_data, "DistilBERT", "fssl", "weight", 0.1, 0)
    arrays = arrays_of(task_named("DistilBERT", real_data))
    peers = {"other": [lambda: runner(weights)(arrays)]}
    race(lambda: runner(blocks)(arrays), peers, is_finite, ALL_CORES, rounds=21)
    record("blocks", what=f"block, keep={keep}, against weight, keep=0.1")
