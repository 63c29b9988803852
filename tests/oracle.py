"""The numerical contract, in NumPy, from the weights as the caller gave them."""

import hashlib
import pickle
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

import pysdnn

SMOOTH = {
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": lambda x: x * scipy.special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * scipy.special.expit(x),
    "sigmoid": scipy.special.expit,
    "tanh": np.tanh,
}
SOFTMAXES = {
    "softmax": lambda x: scipy.special.softmax(x, axis=-1),
    "log_softmax": lambda x: scipy.special.log_softmax(x, axis=-1),
}


class Spec(NamedTuple):
    weight: object
    bias: object = 0
    activation: str | None = None
    cap: float | None = None


def build(specs):
    return pysdnn.network(
        pysdnn.linear(s.weight, s.bias, activation=s.activation, cap=s.cap) for s in specs
    )


def fused_multiply_add(a, b, c):
    """Round a * b + c once, to float32.

    The product is exact in float64. Rounding the sum to odd there keeps the second rounding honest.
    """
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    move = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(move, odd, total).astype(np.float32)


_known = {}


def expected(specs, x):
    """Exact with ReLU or no activation. Any other is computed in float64 and rounded."""
    key = hashlib.sha256(pickle.dumps((specs, x))).digest()  # each backend asks for the same
    if key not in _known:
        _known[key] = _computed(specs, x)
    return _known[key].copy()


def _computed(specs, x):
    y = np.asarray(x, np.float32)
    with np.errstate(all="ignore"):
        for spec in specs:
            y = _chains(spec.weight, y) + np.asarray(spec.bias, np.float32)
            if spec.activation == "relu":
                y = np.maximum(y, 0)
            elif spec.activation:
                y = (SMOOTH | SOFTMAXES)[spec.activation](y.astype(np.float64)).astype(np.float32)
            if spec.cap is not None:
                y = np.minimum(y, np.float32(spec.cap))
    return y


def _chains(weight, x):
    weight = scipy.sparse.csc_array(weight, dtype=np.float32).sorted_indices()
    depths = np.diff(weight.indptr)
    sums = np.zeros((len(x), weight.shape[1]), np.float32)
    for k in range(depths.max()):
        outputs = np.flatnonzero(depths > k)
        edges = weight.indptr[outputs] + k
        inputs = x[:, weight.indices[edges]]
        sums[:, outputs] = fused_multiply_add(inputs, weight.data[edges], sums[:, outputs])
    return sums
