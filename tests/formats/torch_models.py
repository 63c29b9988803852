"""PyTorch models that the importers' tests share. Importing this skips them without PyTorch."""

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
prune = pytest.importorskip("torch.nn.utils.prune")


def pruned(model, amount=0.9):
    """Leave the masks attached."""
    for part in model.modules():
        if isinstance(part, nn.Linear):
            prune.l1_unstructured(part, "weight", amount)
    return model


def seasoned(model):
    """Give batch normalisation statistics and gains that matter."""
    for part in model.modules():
        if isinstance(part, nn.BatchNorm1d):
            for tensor in (part.running_mean, part.running_var, *part.parameters()):
                tensor.data.uniform_(0.3, 2)
    return model.eval()


class Forward(nn.Module):
    """Two layers, joined as `function(self, x)` says."""

    def __init__(self, function, inputs=12):
        super().__init__()
        self.first, self.second = nn.Linear(inputs, 12), nn.Linear(12, 5)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def outputs(model, x):
    with torch.no_grad():
        return model(x).float().numpy()
