"""A training step through `trainable`, against PyTorch's on dense weights with masked gradients."""

import functools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pysdnn
from bench import resnet
from bench.conftest import ALL_CORES
from bench.models import inputs_of
from bench.tasks import pretrained, with_one_output

CASES = [
    *(("DistilBERT", sizes, "weight", 0.05) for sizes in ((8, 128), (32, 32))),
    ("DistilBERT", (8, 128), "block", 0.05),
    ("DistilBERT", (8, 128), "weight", 0.25),
    ("ResNet-18", (16,), "weight", 0.05),
]


def step(model, inputs, masks, optimizer=None):
    torch.manual_seed(0)  # for equal dropout
    model.zero_grad()
    logits = model(**inputs)
    nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 2).backward()
    for weight, mask in masks:
        weight.grad.mul_(mask)
    if optimizer:
        optimizer.step()
    return logits.detach()


@pytest.mark.parametrize(("name", "sizes", "groups", "keep"), CASES, ids=str)
def test_a_step(race, record, monkeypatch, name, sizes, groups, keep):
    torch.set_num_threads(ALL_CORES)
    model, inputs = (
        resnet.pretrained() if name == "ResNet-18" else pretrained(name),
        inputs_of(sizes),
    )
    layers = (it.name for it in pysdnn.torch.sparsity(model)[name == "ResNet-18" : -1])
    shares = dict.fromkeys(layers, keep)
    dense = pysdnn.torch.prune(model, keep=shares, groups=groups, progress=False)
    sparse = with_one_output(pysdnn.torch.trainable(dense)).train()
    weights = {name: dense.get_submodule(name).weight for name in shares}
    masks = [(weight, (weight != 0).float()) for weight in weights.values()]
    dense = with_one_output(dense).train()
    if name == "ResNet-18":
        dense.to(memory_format=torch.channels_last)

    with monkeypatch.context() as patch:
        # A value that rounded to the other side of zero would change every gradient before it.
        patch.setattr(nn.functional, "relu", lambda x, inplace=False: nn.functional.silu(x))
        step(dense, inputs, masks), step(sparse, inputs, [])
    errors = []
    for layer, weight in weights.items():
        own = sparse.model.get_submodule(layer)
        found, right = own.scattered(own.values.grad), weight.grad.flatten(1)
        errors.append(float((found - right).norm() / right.norm()))
    assert max(errors) < 1e-3

    def trains(model, masks):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-9, fused=True)
        return functools.partial(step, model, inputs, masks, optimizer)

    right = step(dense, inputs, masks)
    check = lambda _, logits: assert_close(logits, right, atol=1e-3, rtol=1e-3)  # noqa: E731
    race(trains(sparse, []), {"masked": [trains(dense, masks)]}, check, ALL_CORES, rounds=5)
    batch = " x ".join(map(str, sizes))
    record("trainable", model=f"{name}, {batch}", groups=groups, keep=keep, error=max(errors))
