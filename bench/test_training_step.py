"""One training step of three 2048 x 2048 layers, 90% sparse, at batch 256."""

import pytest
from numpy.testing import assert_allclose

from bench import peers, training_peers, training_steps
from bench.conftest import ALL_CORES

STEPS = 3  # the last one's loss then checks the updates too


@pytest.mark.parametrize("groups", ["weight", "block"])
def test_step(race, record, groups):
    net, x, y = training_steps.problem([2048] * 4, 0.1, groups, 256)
    makers = {"PyTorch masked": training_peers.pytorch_masked, "SciPy": training_peers.scipy_csr}
    makers |= {"SparseProp": training_peers.sparseprop} if training_peers.HAS_SPARSEPROP else {}
    weights, losses = [layer.weight for layer in net.layers], []
    forms = {
        name: [training_steps.repeated(make(weights, x, y), STEPS)] for name, make in makers.items()
    }
    peers.use_threads(ALL_CORES)

    def check(name, loss):
        losses.append(loss)
        assert_allclose(loss, losses[0], rtol=1e-5, err_msg=name)

    race(training_steps.stepper(net, x, y, STEPS, "cpu"), forms, check, ALL_CORES)
    record("steps", groups=groups, steps=STEPS)
