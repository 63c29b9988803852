"""Each kind of node gives NumPy's values from any layout, and equal bits on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pysdnn
from pysdnn import core
from pysdnn.model import operators as op
from tests import tensor_oracle
from tests.tensor_graphs import FUNCTIONS, RANDOM_KINDS, Builder, operand_count, random_step


@pytest.fixture
def everywhere(monkeypatch):
    """Runs a builder's graph on each instruction set, and returns the one result."""

    def run(builder):
        net, results = builder.network(), []
        for number, isa in enumerate(core.supported_isas()):
            monkeypatch.setenv("PYSDNN_ISA", isa)
            results.append(pysdnn.infer(net, builder.arrays, threads=1 + number))
            assert_array_equal(results[-1], results[0])
        return results[0]

    return run


def one_node(operator, *arrays, shape=None):
    b = Builder()
    b.output("y", b.add(operator, *(b.given(np.float32(x)) for x in arrays), shape=shape))
    return b


@pytest.mark.parametrize("kind", RANDOM_KINDS)
def test_random_shapes_and_layouts(everywhere, kind):
    for seed in range(40):
        b = random_step(kind, seed)
        right = tensor_oracle.run(b.nodes, b.arrays)["y"]
        assert_allclose(everywhere(b), right, 2e-5, 2e-5, err_msg=f"seed {seed}")


@pytest.mark.parametrize("function", [it for it in FUNCTIONS if not it.startswith("checked")])
def test_functions_over_the_whole_range(everywhere, function):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 3000), np.linspace(0, 110, 4401)])
    x = np.float32(np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]))
    if function in ("sin", "cos"):
        x = x[(np.abs(x) < 2**22) | ~np.isfinite(x)]
    elif function in ("hard_swish", "gelu", "gelu_tanh", "silu"):
        x = x[~(np.abs(x) > 1e12)]
    others = [np.resize(np.float32(it), x.shape) for it in ([0.25, -2, 1], [3, 0.5])]
    operands = [x, *others][: operand_count(function)]
    with np.errstate(all="ignore"):
        right = np.float32(tensor_oracle.function_named(function)(*map(np.float64, operands)))
    is_relative = function in ("exp", "erf", "elu", "sqrt", "tanh")
    found = everywhere(one_node(op.Elementwise(function), *operands))
    assert_allclose(found, right, 1e-6, 3e-45 if is_relative else 2e-7)


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize("width", [7, 8, 16, 37, 1025])
def test_pooling_across_rows_that_end_inside_a_vector(everywhere, mode, width):
    x = np.random.default_rng(0).standard_normal((5, 9, width))
    b = one_node(op.Pool(1, mode, 3, 2, 1, 1, 1), x, shape=(5, 5, width))
    assert_allclose(everywhere(b), tensor_oracle.run(b.nodes, b.arrays)["y"], 2e-6, 2e-6)


def test_a_sine_that_would_be_inaccurate_is_refused(everywhere):
    with pytest.raises(ValueError, match="the angle -4194304 in"):
        everywhere(one_node(op.Elementwise("sin"), [1, -(2.0**22)]))


@pytest.mark.parametrize("zeroes", [False, True])
def test_a_query_that_sees_no_key(everywhere, zeroes):
    ones, mask = np.ones((2, 3)), [[0, -np.inf], [-np.inf, -np.inf]]
    found = everywhere(one_node(op.Attention(False, zeroes, 1), ones, ones, 2 * ones, mask))
    assert_array_equal(found, [[2] * 3, [0 if zeroes else np.nan] * 3])


def test_masked_keys_change_no_bit(everywhere):
    q, k, v = np.random.default_rng(0).standard_normal((3, 100, 8))
    attention, mask = op.Attention(False, False, 0.3), np.where(np.arange(100) < 41, 0, -np.inf)
    unpadded = everywhere(one_node(attention, q, k[:41], v[:41]))
    assert_array_equal(everywhere(one_node(attention, q, k, v, mask)), unpadded)


def test_attention_equals_its_separate_steps(everywhere):
    b = Builder()
    q, k, v, mask = (b.given(b.normal(3, 70, n)) for n in (9, 9, 5, 70))
    scores = b.add(op.Matmul(), q, b.transpose(k, 0, 2, 1), shape=(3, 70, 70))
    scores = b.apply("add", b.apply("multiply", scores, b.constant(0.3)), mask)
    b.output("y", b.add(op.Matmul(), b.add(op.Softmax(2, False), scores), v, shape=(3, 70, 5)))
    fused = one_node(op.Attention(False, False, 0.3), *b.arrays.values(), shape=(3, 70, 5))
    assert_array_equal(everywhere(fused), everywhere(b))


@pytest.mark.parametrize("function", ["max", "min", "argmax", "argmin", "sum"])
def test_reductions_see_nan_and_infinity(everywhere, function):
    x = np.array([[1, np.nan, 5, np.nan, 0], [np.inf, 1, np.inf, 1, 2], [-np.inf] * 5])
    found = everywhere(one_node(op.Reduce(1, function), x, shape=(3, 1)))
    assert_array_equal(found, getattr(np, function)(x, 1, keepdims=True))


def test_a_long_sum_keeps_its_small_terms(everywhere):
    x = np.random.default_rng(0).random(2**20, np.float32)
    assert_allclose(
        everywhere(one_node(op.Reduce(0, "mean"), x, shape=[1])), x.mean(dtype=float), 1e-5
    )


def test_normalising_values_far_from_zero(everywhere):
    x = 1e4 + np.tile([-1.0, 1.0], 64)
    assert_allclose(everywhere(one_node(op.Normalization(0, True, 0), x)), x - 1e4, 1e-6)


def test_large_steps_are_shared_among_threads(everywhere):
    b = Builder()
    x = b.linear(b.given(b.normal(3, 200, 96)), 2, 600, 0.1)
    x = b.apply("add", b.add(op.Normalization(2, True, 1e-5), x), b.given(b.normal(200, 600)))
    x = b.conv2d(b.reshape(x, 3, 6, 100, 200), 4, (3, 3))
    b.output("y", b.add(op.Attention(True, False, 1e-3), x, x, x))
    assert_allclose(everywhere(b), tensor_oracle.run(b.nodes, b.arrays)["y"], 1e-4, 1e-4)
