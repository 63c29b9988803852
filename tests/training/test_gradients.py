"""The backward kernels are the adjoints of the forward ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import pysdnn
from tests.oracle import Spec, build
from tests.patterns import PATTERNS, random_weight


def gradients(device, specs, x, dy):
    """A plain step, to targets that make the outputs' gradient dy, moves by the gradients."""
    net = build(specs)
    targets = pysdnn.infer(net, x, device="cpu") - dy * np.float32(dy.size / 2)
    moved = pysdnn.train(
        *(net, x, targets),
        **{"loss": "squared_error", "learning_rate": 1, "weight_decay": 0, "epochs": 1},
        **{"batch_size": len(x), "device": device},
    ).network
    return [(a.weight - b.weight).toarray() for a, b in zip(net.layers, moved.layers, strict=True)]


@given(st.integers(1, 70), st.integers(1, 90), st.integers(1, 90), st.sampled_from(PATTERNS))
def test_the_adjoint_identities(backend, samples, inputs, outputs, pattern):
    rng = np.random.default_rng(samples)
    weight = random_weight(rng, inputs, outputs, pattern)
    x, dy = (np.float32(rng.standard_normal((samples, size))) for size in (inputs, outputs))
    # With one-hot samples, a first layer's weights are the second's inputs.
    dx, dw = gradients(backend, [Spec(x), Spec(weight)], np.eye(samples, dtype="f4"), dy)

    def forward(x, weight):
        return pysdnn.infer(build([Spec(weight)]), x, device="cpu").astype(np.float64)

    u = np.float32(rng.standard_normal(x.shape))
    v = np.float32(rng.standard_normal(weight.shape)) * (weight != 0)
    slack = 2e-5 * np.sqrt(samples * inputs * outputs)
    assert_allclose(np.vdot(dx, u), np.vdot(dy, forward(u, weight)), atol=slack)
    assert_allclose(np.vdot(dw, v), np.vdot(dy, forward(x, v)), atol=slack)
    assert not dw[weight == 0].any()


@pytest.mark.parametrize("inputs", [3000, 70_000])
def test_wide_layers_sum_over_several_spans(backend, inputs):
    rng = np.random.default_rng(0)
    weight = np.float32(rng.standard_normal((inputs, 3)) * (rng.random((inputs, 3)) < 0.01))
    x, dy = rng.random((130, inputs), np.float32), np.float32(rng.standard_normal((130, 3)))
    (found,) = gradients(backend, [Spec(weight)], x, dy)
    assert_allclose(found, (x.T @ dy) * (weight != 0), atol=1e-4)
