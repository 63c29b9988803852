"""LeNet on MNIST, before and after FSSL. The test set played no part in choosing the settings."""

import functools

import numpy as np
from numpy.testing import assert_allclose

import pysdnn
from bench.test_fssl import images
from tests.convolution import cases

SHAPE = (1, 28, 28)
# 5 of 20 filters; 19 of 50 over those 5 channels; a tenth of the hidden layer; all of the last.
SHRINKING = {"keep": [0.25, 0.095, 0.1, 1], "groups": ["filter", "filter", "block", "weight"]}


def steps_of(net):
    return [
        cases.Step(layer.weight.toarray(), layer.bias, layer.size, activation=layer.activation)
        if layer.shape
        else cases.pooling(2)
        for layer in net.layers
    ]


def test_lenet(race, record, real_data):
    start = cases.build(cases.lenet(np.random.default_rng(0)), SHAPE)
    training, (x, y) = (images(real_data / "mnist", part) for part in ("train", "t10k"))
    results = {
        "unpruned": pysdnn.train(start, *training, epochs=30, rng=0, device="cpu"),
        "pysdnn": pysdnn.fssl(start, *training, rng=0, device="cpu", **SHRINKING),
    }
    assert len({len(result.history) for result in results.values()}) == 1
    nets = {name: result.network for name, result in results.items()}
    batch = x[:256].reshape(-1, *SHAPE)
    calls = {
        name: functools.partial(pysdnn.infer, net, batch, device="cpu", threads=1)
        for name, net in nets.items()
    }

    def check(name, logits):
        assert_allclose(logits[-4:], cases.expected(steps_of(nets[name]), batch[-4:]))

    seconds = race(calls["pysdnn"], {"unpruned": [calls["unpruned"]]}, check, threads=1, rounds=25)
    errors = {
        n: np.mean(pysdnn.infer(net, x, device="cpu").argmax(1) != y) for n, net in nets.items()
    }
    assert max(errors.values()) < 0.02
    facts = {
        "Filters": lambda n: " and ".join(str(nets[n].layers[place].shape[0]) for place in (0, 2)),
        "Edges": lambda n: f"{nets[n].nnz:,}",
        "Test error": lambda n: f"{errors[n]:.2%}",
        "Training": lambda n: f"{results[n].seconds:.0f} s, {len(results[n].history)} epochs",
        "Batch 256, one thread": lambda n: f"{seconds[n] * 1e3:.1f} ms",
        "Speed": lambda n: f"{seconds['unpruned'] / seconds[n]:.2f}",
    }
    record("lenet", rows=[[label, *map(fact, results)] for label, fact in facts.items()])
