"""What each rank of test_fssl.py's `torchrun` does. The ranks differ in their data and seeds."""

import os
import sys
from pathlib import Path

import torch

import pysdnn
from tests.torch.sparse_models import correlated, kept, mlp

folder = Path(sys.argv[1])
torch.manual_seed(0)
dense, rank = mlp(150, 150, 20, 4), int(os.environ["RANK"])
torch.manual_seed(rank)
x = correlated(96 + 32 * rank, 150)
options = {"keep": 0.1, "epochs": 2, "checkpoint": folder / "run", "progress": False}
small, resumed = (pysdnn.torch.fssl(dense, x, **options).model for _ in range(2))
torch.testing.assert_close(small.state_dict(), resumed.state_dict(), rtol=0, atol=0)

sparse = pysdnn.torch.TrainableLinear(torch.rand(4, 150).argsort(1) < 30)
shared = torch.nn.parallel.DistributedDataParallel(sparse)
optimizer, before = torch.optim.Adam(shared.parameters()), sparse.places()
regrowth = pysdnn.torch.Regrowth(shared, optimizer, steps=9, every=2)
for batch in x[:96].split(24):
    (shared(batch).square().mean() + shared(batch).mean()).backward()
    optimizer.step()
    regrowth.step()
    optimizer.zero_grad()

found = {"fssl": small.state_dict(), "kept": kept(small), "regrown": sparse.state_dict()}
torch.save(found | {"moved": int((sparse.places() != before).sum())}, folder / f"{rank}.pt")
torch.distributed.destroy_process_group()
