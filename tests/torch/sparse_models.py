"""Small models and checks for the tests of pruning and training."""

import functools
import itertools

import torch
from torch import nn
from torch.testing import assert_close

from pysdnn.torch import sparsity, to_dense, trainable
from tests.torch_models import seasoned

conv = functools.partial(functools.partial, nn.Conv2d)
LAYERS = {
    "linear": (functools.partial(nn.Linear, 130, 45), (3, 23, 130)),
    "no bias": (functools.partial(nn.Linear, 5, 3, bias=False), (5,)),
    "3 x 3": (conv(6, 12, 3, padding=1), (19, 6, 5, 7)),
    "1 x 1": (conv(16, 8, 1, bias=False), (16, 3, 3)),
    "strided": (conv(4, 9, (3, 2), (2, 3), (0, 2)), (70, 4, 6, 7)),
    "halving": (conv(11, 8, 3, 2, 1), (3, 11, 9, 37)),
    "one position": (conv(3, 5, (2, 3)), (21, 3, 2, 3)),
    "grouped": (conv(8, 16, 3, padding=(2, 1), dilation=(2, 1), groups=2), (2, 8, 5, 5)),
    "reflected": (conv(3, 8, 2, padding="same", padding_mode="reflect"), (2, 3, 4, 4)),
}


@torch.no_grad()
def masked(model, density=0.3, block=1):
    for weight in (it for it in model.parameters() if it.ndim > 1):
        mask = torch.rand(len(weight), *weight.shape[1:]) < density
        weight.mul_(mask.repeat_interleave(block, 0)[: len(weight)])
    return model


def assert_same_gradients(dense, x):
    sparse, x = trainable(dense, min_sparsity=0), x.requires_grad_()
    right, found = dense(x), sparse(x)
    assert_close(found, right)
    dy = torch.randn_like(right)
    dx, dw, *db = torch.autograd.grad(right, (x, *dense.parameters()), dy)
    own_dx, own_dw, *own_db = torch.autograd.grad(found, (x, *sparse.parameters()), dy)
    sparse.values.data = own_dw
    wanted = dx, dw * (dense.weight != 0), db
    assert_close((own_dx, to_dense(sparse).weight, own_db), wanted, rtol=1e-4, atol=1e-4)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in "12")
        self.first_norm, self.second_norm = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x):
        y = self.second_norm(self.second(self.first_norm(self.first(x)).relu_()))
        y += x
        return y.relu_()


def residual_network(blocks=2, width=8):
    body = (Block(width) for _ in range(blocks))
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 5)
    return seasoned(nn.Sequential(nn.Conv2d(3, width, 3, padding=1), *body, *head)).eval()


def mlp(*sizes):
    layers = (it for pair in itertools.pairwise(sizes) for it in (nn.Linear(*pair), nn.ReLU()))
    return nn.Sequential(*layers)[:-1]


def correlated(samples, *shape):
    """Real inputs are far from independent, which is what a refit gains from."""
    basis = torch.randn(4, *shape, generator=torch.Generator().manual_seed(1))
    return torch.tensordot(torch.randn(samples, 4), basis, 1) + 0.1 * torch.randn(samples, *shape)


def texts(count, tokens=9, vocabulary=30):
    """Batches of eight, with padding."""
    masks = (torch.arange(tokens) < torch.randint(2, tokens + 1, (8, 1)) for _ in range(count))
    return [
        {"input_ids": torch.randint(1, vocabulary, it.shape) * it, "attention_mask": it.long()}
        for it in masks
    ]


@torch.no_grad()
def distance(model, dense, x):
    """The squared error, over the variance of the dense model's outputs."""
    found, right = (it(**x)[0] if isinstance(x, dict) else it(x) for it in (model, dense))
    return float((found - right).square().mean() / right.var(0).mean())


def kept(model, names=None):
    """Return the share of the weights that are left in the layers so named, or in pruned ones."""
    rows = [it for it in sparsity(model) if (it.name in names if names else it.sparsity > 0)]
    return sum(it.edges for it in rows) / sum(it.weights for it in rows)
