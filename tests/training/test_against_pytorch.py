"""Training steps equal those of PyTorch's dense layers with masks."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import pysdnn
from tests.oracle import Spec, build
from tests.patterns import random_weight

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
}
RNG = np.random.default_rng(0)
X = np.float32(RNG.standard_normal((70, 19)) * (RNG.random((70, 19)) < 0.7))
LABELS, VALUES = RNG.integers(5, size=70), np.float32(RNG.standard_normal((70, 5)))


def specs_with(activation, last=None, cap=None, outputs=5):
    """They have panels of every width, some of them padded."""
    rng = np.random.default_rng(1)
    shapes = [(19, 37, "unstructured"), (37, 75, "mixed"), (75, outputs, "nearly_dense")]
    specs = [
        Spec(random_weight(rng, *shape), np.float32(rng.normal(0, 0.3, shape[1])), activation, cap)
        for shape in shapes
    ]
    specs[0].weight[:, :4] = specs[0].weight[:, :1] * np.float32([1, -2, 0.5, 3])
    return [*specs[:-1], specs[-1]._replace(activation=last)]


def check(device, specs, y, pytorch_loss, x=X, steps=1, optimizer="sgd", logits=False, **options):
    """`logits` says that the loss is taken before the last activation."""
    result = pysdnn.train(
        *(build(specs), x, y),
        **{"optimizer": optimizer, "learning_rate": 0.05, "momentum": 0.8, "weight_decay": 0.01},
        **{"schedule": "constant", "epochs": steps, "batch_size": len(y), "device": device},
        **options,
    )

    def parameter(array):
        return torch.tensor(array, dtype=torch.float64, requires_grad=True)

    weights, biases = [parameter(s.weight) for s in specs], [parameter(s.bias) for s in specs]
    make = {
        "sgd": (torch.optim.SGD, {"momentum": 0.8}),
        "adam": (torch.optim.Adam, {"betas": (0.8, 0.999)}),
    }
    kind, moments = make[optimizer]
    stepper = kind(weights + biases, lr=0.05, weight_decay=0.01, **moments)
    for epoch in result.history:
        h = torch.tensor(x.toarray() if scipy.sparse.issparse(x) else x).double()
        for spec, weight, bias in zip(specs, weights, biases, strict=True):
            h = h @ (weight * torch.tensor(spec.weight != 0)) + bias
            if not (logits and spec is specs[-1]):
                h = ACTIVATIONS[spec.activation](h).clamp(max=spec.cap or np.inf)
        loss = pytorch_loss(h, torch.tensor(y))
        assert_allclose(epoch.loss, loss.item(), rtol=2e-5)
        stepper.zero_grad()
        loss.backward()
        stepper.step()

    slack = 1e-4 if optimizer == "adam" else 1e-6  # Adam magnifies the rounding of a tiny gradient
    for layer, spec, weight, bias in zip(
        result.network.layers, specs, weights, biases, strict=True
    ):
        assert (layer.activation, layer.nnz) == (spec.activation, np.count_nonzero(spec.weight))
        assert_allclose(layer.weight.toarray(), weight.detach(), atol=slack)
        assert_allclose(layer.bias, bias.detach(), atol=slack)


def squared_error(outputs, targets):
    return F.mse_loss(outputs, targets.double())


def test_the_test_network_has_every_kind_of_panel():
    packed = [layer._packed for layer in build(specs_with(None)).layers]
    assert {width for layer in packed for width in layer.panel_widths()} == {1, 2, 4, 8}
    assert any(layer.weight_count > layer.edges for layer in packed)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("activation", list(ACTIVATIONS)[:-2])
def test_each_activation_and_optimiser(backend, activation, optimizer):
    check(backend, specs_with(activation), LABELS, F.cross_entropy, steps=3, optimizer=optimizer)


@pytest.mark.parametrize("last", list(ACTIVATIONS))
def test_squared_error_through_each_last_activation_and_a_cap(backend, last):
    specs = specs_with("relu", last, cap=0.4)
    check(backend, specs, VALUES, squared_error, loss="squared_error")


@pytest.mark.parametrize("last", ["softmax", "log_softmax"])
def test_cross_entropy_comes_from_before_a_softmax(backend, last):
    check(backend, specs_with("tanh", last), LABELS, F.cross_entropy, logits=True)


@pytest.mark.parametrize("last", [None, "sigmoid"])
def test_one_output_is_a_logit(backend, last):
    def loss(outputs, labels):
        return F.binary_cross_entropy_with_logits(outputs[:, 0], labels.double())

    check(backend, specs_with("relu", last, outputs=1), LABELS % 2, loss, logits=True)


@pytest.mark.parametrize(
    ("class_weight", "weights"),
    [
        ([1, 0, 3, 0.5, 2], [1, 0, 3, 0.5, 2]),
        (SimpleNamespace(items={4: 2, 0: 3}.items), [3, 1, 1, 1, 2]),  # as a pandas Series is
        ({2: 4}, [1, 1, 4, 1, 1]),
        ("balanced", 1 / np.bincount(LABELS)),
    ],
)
def test_class_weights(device, class_weight, weights):
    def loss(outputs, labels):
        return F.cross_entropy(outputs, labels, torch.tensor(weights, dtype=torch.float64))

    check(device, specs_with("relu"), LABELS, loss, class_weight=class_weight)


@pytest.mark.parametrize("samples", [1, 15, 17, 48, 64, 129, 300])
@pytest.mark.parametrize("sparse", [False, True])
def test_batch_sizes_and_sparse_input(backend, samples, sparse):
    x = np.resize(X, (samples, 19)) + np.float32(np.arange(samples) > 69)[:, None]
    x = scipy.sparse.coo_array(x) if sparse else x
    check(backend, specs_with("relu"), np.resize(LABELS, samples), F.cross_entropy, x, steps=2)
