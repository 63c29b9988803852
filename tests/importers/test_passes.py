"""Each pass makes the nodes that it should, and keeps the values of the unoptimised graph."""

import math
import random

import numpy as np
import pytest

import pysdnn
from pysdnn.importers.operators import arithmetic, indexing, products, reductions, shapes, windows
from pysdnn.importers.operators.arithmetic import apply, clip, power
from pysdnn.importers.operators.products import convolve, matmul
from pysdnn.importers.operators.windows import WindowAxis
from pysdnn.importers.passes import network_of
from pysdnn.model import nodes_of
from pysdnn.model.operators import Attention, Linear
from tests.importers.built_graphs import BATCH, TOKENS, built, converted, normal, work_of

ROWS, IMAGES, HEADS = (BATCH, TOKENS, 4), (BATCH, 4, 6, 5), (BATCH, 2, TOKENS, 4)
W, V, LEAST = normal(4, 4), normal(4), np.finfo(np.float32).min


def add(a, b):
    return apply("add", a, b)


def times(a, b):
    return apply("multiply", a, b)


def over(a, b):
    return apply("divide", a, b)


def mean(x, axis=-1):
    return reductions.reduce(x, "mean", [axis], True)


def swapped(x):
    return shapes.move_axis(x, -1, -2)


def conv(x):
    return convolve(x, normal(4, 4, *[3] * (x.ndim - 2)), V, [WindowAxis(3)] * (x.ndim - 2))


def merged_product(x):
    return shapes.reshape(matmul(shapes.flatten(x, 0, 1), W), x.shape)


def gelu(x, root=2**0.5):
    return times(times(x, add(apply("erf", over(x, root)), 1.0)), 0.5)


def gelu_tanh(x):
    inner = times(math.sqrt(2 / math.pi), add(x, times(0.044715, power(x, 3))))
    return times(times(0.5, x), add(1.0, apply("tanh", inner)))


def normalised(x, centred=None, axis=-1):
    def deviation():
        return x if centred is None else apply("subtract", x, mean(x, centred))

    return over(deviation(), power(add(mean(power(deviation(), 2), axis), 1e-3), 0.5))


@pytest.mark.parametrize(
    ("function", "work"),
    [
        (lambda x: apply("subtract", 2.0, over(add(matmul(x, W), V), V)), {"Linear": 1}),
        (lambda x: clip(add(merged_product(x), V), 0, 0.5), {"Linear": 1}),
        (lambda x: gelu(times(swapped(matmul(x, W)), V[:, None])), {"Linear": 1}),
        (lambda x: add(matmul(swapped(x), x), 1.0), {"Matmul": 1, "add": 1}),
        (lambda x: times(apply("relu", matmul(x, W)), V), {"Linear": 1, "multiply": 1}),
        (lambda x: apply("tanh", clip(matmul(x, W), None, 1.0)), {"Linear": 1, "tanh": 1}),
        (lambda x: over(V, add(apply("abs", x), 1.0)), {"abs": 1, "add": 1, "divide": 1}),
        (lambda x: [h := matmul(x, W), add(h, V)], {"Linear": 1, "add": 1}),
        (lambda x: [h := merged_product(x), apply("relu", h)], {"Linear": 1, "relu": 1}),
        (lambda x: add(matmul(x, W), matmul(x, W.copy())), {"Linear": 1, "add": 1}),
        (lambda x: add(matmul(x, W), matmul(x, W.T)), {"Linear": 2, "add": 1}),
        (lambda x: add(x, apply("exp", shapes.sliced(x.graph.value_of(V), 0, 3, 4))), {"add": 1}),
        (lambda x: arithmetic.cast(apply("less", x, 0.0), "float32"), {"less": 1}),
        (
            lambda x: apply("where", arithmetic.logical_not(clip(x, 0)), x, V),
            {"relu": 1, "where": 1},
        ),
        (lambda x: add(times(x, V), x), {"multiply_add": 1}),
        (lambda x: clip(x, V, 0.5), {"clip": 1}),
        (lambda x: clip(x, 0, 1), {"clip": 1}),
        (gelu, {"gelu": 1}),
        (gelu_tanh, {"gelu_tanh": 1}),
        (lambda x: gelu(x, 1.4), {"divide": 1, "erf": 1, "add": 1, "multiply": 2}),
        (lambda x: over(x, add(1.0, apply("exp", arithmetic.negate(x)))), {"silu": 1}),
        (
            lambda x: times(x, apply("sigmoid", clip(x, None, 1e5))),
            {"minimum": 1, "sigmoid": 1, "multiply": 1},
        ),
        (lambda x: over(times(x, clip(add(x, 3.0), 0, 6)), 6.0), {"hard_swish": 1}),
        (lambda x: times(apply("hard_sigmoid", x, 1 / 6, 0.5), x), {"hard_swish": 1}),
        (
            lambda x: times(apply("hard_sigmoid", x, 0.2, 0.5), x),
            {"hard_sigmoid": 1, "multiply": 1},
        ),
        (
            lambda x: times(x, clip(add(clip(add(x, 2.0), 0), 1.0), None, 6)),
            {"add": 2, "relu": 1, "minimum": 1, "multiply": 1},
        ),
        (lambda x: add(times(normalised(x, -1), V), V), {"Normalization": 1}),
        (lambda x: times(x, power(add(mean(times(x, x)), 1e-3), -0.5)), {"Normalization": 1}),
        (lambda x: normalised(x, 1), {"mean": 1, "subtract": 1, "Normalization": 1}),
        (lambda x: times(normalised(x, 1, 1), V), {"Normalization": 1, "multiply": 1}),
    ],
)
def test_rows(function, work):
    assert work_of(function, ROWS) == work


@pytest.mark.parametrize(
    ("function", "work"),
    [
        (lambda x: clip(reductions.by_channel(conv(x), V, V), 0, 6), {"Conv2d": 1}),
        (lambda x: times(shapes.move_axis(conv(x), 1, -1), V), {"Conv2d": 1}),
        (lambda x: times(conv(x), V[:, None]), {"Conv2d": 1, "multiply": 1}),
        (lambda x: times(shapes.reshape(conv(x), (-1, 12, 4)), V), {"Conv2d": 1, "multiply": 1}),
        (lambda x: apply("silu", conv(shapes.flatten(x, 2))), {"Conv2d": 1}),
        (
            lambda x: conv(windows.pad(windows.pad(x, 2, 0, 2, "constant"), 3, 1, 1, "constant")),
            {"Conv2d": 1},
        ),
        (lambda x: conv(windows.pad(x, 2, 1, 1, "constant", 1.0)), {"Conv2d": 1, "Pad": 1}),
        (lambda x: conv(windows.pad(x, 2, 1, 1, "edge")), {"Conv2d": 1, "Pad": 1}),
        (lambda x: [h := windows.pad(x, 2, 1, 1, "constant"), conv(h)], {"Conv2d": 1, "Pad": 1}),
    ],
)
def test_images(function, work):
    assert work_of(function, IMAGES) == work


def blocked(x):
    """Block some keys, and for some queries every one."""
    keys = shapes.unsqueeze(reductions.reduce(x, "max", [1, 3], False), [1, 2])
    return apply("less", add(keys, shapes.narrow(x, 3, 0, 1)), 2.0)


def guarded(weights):
    return apply("where", arithmetic.logical_not(apply("equal", weights, weights)), 0.0, weights)


def attention(between=lambda s, x: s, after=lambda p: p, before=lambda x: x, axis=-1):
    def function(q, k, v):
        scores = between(matmul(before(q), before(swapped(k))), v)
        return matmul(after(reductions.softmax(scores, axis)), v)

    return function


def filled(scores, x, fill=LEAST):
    return apply("where", blocked(x), fill, scores)


def with_merged_heads(q, k, v):
    q, k, merged = (shapes.flatten(x, 0, 1) for x in (q, k, v))
    scores = shapes.reshape(matmul(q, swapped(k)), (*HEADS[:3], TOKENS))
    return matmul(reductions.softmax(shapes.flatten(filled(scores, v), 0, 1), -1), merged)


@pytest.mark.parametrize(
    ("function", "is_recognised"),
    [
        (attention(), True),
        (attention(before=lambda x: times(x, 0.7)), True),
        (attention(lambda s, x: add(filled(0.0, x), over(s, 2.0))), True),
        (attention(lambda s, x: filled(add(s, shapes.narrow(x, 3, 1, 1)), x)), True),
        (attention(lambda s, x: apply("where", blocked(x), s, LEAST)), True),
        (attention(lambda s, x: filled(s, x, -math.inf), guarded), True),
        (with_merged_heads, True),
        (attention(lambda s, x: filled(s, x, -1e4)), False),
        (attention(lambda s, x: times(add(s, shapes.narrow(swapped(x), 2, 0, 1)), 0.5)), False),
        (attention(lambda s, x: times(s, -1.0)), False),
        (attention(after=lambda p: times(p, p)), False),
        (attention(axis=-2), False),
    ],
)
def test_attention(function, is_recognised):
    work = work_of(function, HEADS, HEADS, HEADS)
    assert (work["Attention"], work["Matmul"]) == ((1, 0) if is_recognised else (0, 2))


def test_attention_whose_weights_are_wanted_is_not_computed_twice():
    def function(x):
        weights = reductions.softmax(matmul(x, swapped(x)), -1)
        return [weights, matmul(weights, x)]

    assert work_of(function, HEADS) == {"Matmul": 2, "Softmax": 1}


@pytest.mark.parametrize(
    ("stride", "columns", "is_view"),
    [
        (TOKENS, (0, TOKENS), True),
        (TOKENS, (TOKENS - 1, -1, -1), False),
        (1, (0, TOKENS), False),
        (0, (0, TOKENS), False),
    ],
)
def test_a_lookup_of_every_value_in_order_is_a_view(stride, columns, is_view):
    def function(x):
        rows = shapes.unsqueeze(indexing.arange(x.graph, 0, BATCH), [1, 2])
        indices = add(times(rows, stride), indexing.arange(x.graph, *columns))
        return indexing.take(shapes.flatten(x, 0), indices, 0)

    assert (not work_of(function, (BATCH, TOKENS))) == is_view


def test_a_lookup_of_some_rows_stays():
    def function(x):
        return indexing.embedding(normal(9, 4), indexing.arange(x.graph, 0, TOKENS))

    assert work_of(function, ROWS) == {"Range": 1, "Embedding": 1}


def test_a_lookup_beyond_the_table_is_still_an_error():
    def function(x):
        return indexing.embedding(x, indexing.arange(x.graph, 1, BATCH + 1))

    with pytest.raises(ValueError, match="index"):
        pysdnn.infer(network_of(built(function, ROWS), True), normal(3, 5, 4))


@pytest.mark.parametrize(
    ("start", "step", "bound", "is_known"), [(0, 1, 0, True), (0, 1, 1, False), (1, -1, 0, False)]
)
def test_a_mask_that_is_the_same_for_every_query_has_one_row(start, step, bound, is_known):
    def function(x):
        queries = indexing.arange(x.graph, start, start + step * TOKENS, step)
        seen = apply("less_equal", bound, shapes.unsqueeze(queries, [1]))
        return apply("exp", apply("where", seen, shapes.unsqueeze(x, [1]), 0.0))

    nodes = nodes_of(converted(function, (BATCH, TOKENS)))
    (exp,) = (it for it in nodes if getattr(it.operator, "function", None) == "exp")
    assert exp.shape == (BATCH, 1 if is_known else TOKENS, TOKENS)


def test_a_linear_layer_needs_no_merging_of_its_rows():
    net = converted(lambda x: add(x, apply("relu", merged_product(x))), ROWS)
    assert [len(node.shape) for node in nodes_of(net)] == [3] * 4


def block(x, mask, causal=False):
    q, k = (
        shapes.move_axis(shapes.reshape(matmul(x, it), (BATCH, TOKENS, 2, 2)), 2, 1)
        for it in (W, W.T)
    )
    mixed = products.attention(q, k, k, mask, Attention(causal, False, 0.5))
    h = normalised(add(x, shapes.flatten(shapes.move_axis(mixed, 1, 2), 2)), -1)
    return add(h, matmul(gelu(matmul(h, 2 * W)), 3 * W))


@pytest.mark.parametrize("mask", [(BATCH, 1, 1, TOKENS), (TOKENS, TOKENS)])
@pytest.mark.parametrize(
    ("indices", "causal", "narrow_layers"),
    [([0], False, 3), ([-1], False, 3), ([-1], True, 2), ([0, 1], False, 0)],
)
def test_only_the_token_that_is_read_is_computed(indices, causal, narrow_layers, mask):
    def function(x, mask):
        y = block(x, mask, causal)
        return [shapes.select(y, 1, index) for index in indices]

    net = converted(function, ROWS, mask)
    tokens = [it.shape[1] for it in nodes_of(net) if isinstance(it.operator, Linear)]
    assert (len(tokens), tokens.count(1)) == (4, narrow_layers)


def random_step(rng, x, other):
    """Return a value of x's shape, which is (batch, 4, 4)."""
    constant = 0.5 + np.abs(normal(*rng.choice([(), (4,), (4, 1), (4, 4)]), seed=rng.randrange(3)))
    weight = normal(4, 4, seed=rng.randrange(3)) / 2
    steps = [
        lambda: matmul(x, weight),
        lambda: matmul(weight, x),
        lambda: shapes.reshape(matmul(shapes.flatten(x, 0, 1), weight), x.shape),
        lambda: products.convolve(x, normal(4, 2, 2), None, [WindowAxis(2, 1, 0, 1)], 2),
        lambda: apply(rng.choice(["add", "subtract", "multiply", "divide"]), x, constant),
        lambda: apply(rng.choice(["add", "subtract", "multiply"]), constant, x),
        lambda: apply(rng.choice(["add", "subtract", "minimum", "maximum"]), x, other),
        lambda: apply(rng.choice(["relu", "tanh", "sigmoid", "silu", "identity"]), x),
        lambda: clip(x, rng.choice([None, 0, -0.5]), rng.choice([None, 1.0])),
        lambda: rng.choice([gelu, gelu_tanh, swapped, swapped])(x),
        lambda: normalised(add(x, W), rng.choice([None, 1, 2]), rng.choice([1, 2])),
        lambda: attention(lambda s, _: add(s, constant))(apply("tanh", x), x, other),
    ]
    return rng.choice(steps)()


@pytest.mark.parametrize("first_seed", range(0, 150, 50))
def test_random_graphs(first_seed):
    for seed in range(first_seed, first_seed + 50):

        def function(x, seed=seed):
            rng, values = random.Random(seed), [x]
            for _ in range(rng.randint(2, 10)):
                values.append(
                    random_step(rng, rng.choice(values[-2:] + values[-1:]), rng.choice(values))
                )
            if seed % 2:
                values[-1] = shapes.select(values[-1], rng.randrange(3), rng.choice([0, 2, -1]))
            return [values[-1], *rng.sample(values, rng.randint(0, 1))]

        converted(function, (BATCH, 4, 4))
