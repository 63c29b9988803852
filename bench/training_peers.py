"""Other ways to take SGD steps on a chain of sparse ReLU layers, under a cross-entropy.

Each function takes the weights and one batch, and returns `step()`, which returns the batch's loss.
"""

import importlib.util

import numpy as np
import scipy.sparse
import scipy.special
import torch

from bench.peers import by_output
from bench.training_steps import MOMENTUM, RATE

HAS_SPARSEPROP = importlib.util.find_spec("sparseprop") is not None


def _dense_layers(weights):
    layers = [torch.nn.Linear(*weight.shape) for weight in weights]
    for layer, weight in zip(layers, weights, strict=True):
        layer.weight.data = torch.from_numpy(by_output(weight).toarray())
        layer.bias.data.zero_()
    return layers


def _stepper(layers, x, y, after_backward):
    parameters = [parameter for layer in layers for parameter in layer.parameters()]
    optimizer = torch.optim.SGD(parameters, RATE, MOMENTUM, fused=True)
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def step():
        h = x
        for layer in layers[:-1]:
            h = layer(h).relu()
        loss = torch.nn.functional.cross_entropy(layers[-1](h), y)
        optimizer.zero_grad()
        loss.backward()
        after_backward()
        optimizer.step()
        return loss.item()

    return step


def pytorch_masked(weights, x, y):
    """Masking each gradient in place is cheaper than torch.nn.utils.prune's masked product."""
    layers = _dense_layers(weights)
    masks = [(layer.weight != 0).float() for layer in layers]
    return _stepper(
        layers, x, y, lambda: torch._foreach_mul_([n.weight.grad for n in layers], masks)
    )


def sparseprop(weights, x, y):
    from sparseprop.modules import SparseLinear

    return _stepper(list(map(SparseLinear.from_dense, _dense_layers(weights))), x, y, lambda: None)


def scipy_csr(weights, x, y):
    """SciPy has no sampled product. A dense one, read at the edges, beats gathering rows."""
    rows = list(map(by_output, weights))
    places = [np.ravel_multi_index(matrix.tocoo().coords, matrix.shape) for matrix in rows]
    biases = [np.zeros((matrix.shape[0], 1), np.float32) for matrix in rows]
    parameters = [(matrix.data, bias) for matrix, bias in zip(rows, biases, strict=True)]
    momenta = [[np.zeros_like(array) for array in pair] for pair in parameters]
    xt, labelled = np.ascontiguousarray(x.T), (y, np.arange(len(y)))

    def step():
        values = [xt]
        for matrix, bias in zip(rows, biases, strict=True):
            sums = matrix @ values[-1] + bias
            values.append(sums if matrix is rows[-1] else np.maximum(sums, 0, out=sums))
        logs = scipy.special.log_softmax(values.pop(), axis=0)
        gradient = np.exp(logs)
        gradient[labelled] -= 1
        gradient /= len(y)
        for n in reversed(range(len(rows))):
            found = (gradient @ values[n].T).take(places[n]), gradient.sum(axis=1, keepdims=True)
            gradient = (rows[n].T @ gradient) * (values[n] > 0) if n else None
            for parameter, momentum, change in zip(parameters[n], momenta[n], found, strict=True):
                momentum *= MOMENTUM
                momentum += change
                parameter -= RATE * momentum
        return -logs[labelled].mean()

    return step
