"""Real models, with data to prune them on and other data to score them on."""

import functools
import gzip
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image
from torch import nn

from bench.models import MODELS, FirstOutput, inputs_of
from bench.resnet import Block
from bench.test_fssl import FASHION, images

KEPT = Path(__file__).resolve().parent.parent / "build" / "pruned"  # `make bench` empties it
FASHION_EPOCHS = 6


class Task(NamedTuple):
    model: nn.Module
    batches: list  # unlabelled
    score: Callable  # of a function from a dict of arrays to the first output
    timed_input: dict


def sentences(folder, part):
    lines = gzip.decompress((folder / "sst2" / f"{part}.tsv.gz").read_bytes()).decode().splitlines()
    return [line.split("\t") for line in lines]


def tokenized(name, rows):
    """Return batches of sentences of about equal length, which waste no time on padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name].path)
    rows = sorted(rows, key=lambda row: len(tokenizer(row[0]).input_ids))
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
    texts, labels = zip(*rows, strict=True)
    batches = [dict(tokenizer(list(texts[n : n + 32]), **options)) for n in range(0, len(rows), 32)]
    arrays = [
        {"x": it["input_ids"].numpy(), "mask": it["attention_mask"].numpy()} for it in batches
    ]
    return batches, arrays, np.array(labels, int)


def pretrained(name):
    return getattr(transformers, MODELS[name].kind).from_pretrained(MODELS[name].path).eval()


def accuracy_on(arrays, labels):
    return lambda run: float(np.mean(np.concatenate([*map(run, arrays)]).argmax(1) == labels))


def distilbert(folder):
    batches = tokenized("DistilBERT", sentences(folder, "train"))[0]
    score = accuracy_on(*tokenized("DistilBERT", sentences(folder, "dev"))[1:])
    return Task(pretrained("DistilBERT"), batches, score, inputs_of((1, 128)))


def minilm(folder):
    model, unseen = pretrained("MiniLM-L6"), tokenized("MiniLM-L6", sentences(folder, "dev"))[1]

    def embeddings(run):
        sums = np.concatenate([(run(it) * it["mask"][..., None]).sum(1) for it in unseen])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def score(run):
        return float((embeddings(run) * embeddings(in_pytorch(model))).sum(1).mean())

    batches = tokenized("MiniLM-L6", sentences(folder, "train"))[0]
    return Task(model, batches, score, inputs_of((32, 64)))


def resnet50(folder):
    """Every third image calibrates."""
    with tarfile.open(folder / "imagenet-600.tar") as file:
        labels = np.array([int(Path(it.name).stem) for it in file])
        pixels = np.stack([Image.open(file.extractfile(it)).convert("RGB") for it in file]) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x, calibrates = np.float32(pixels).transpose(0, 3, 1, 2).copy(), np.arange(len(labels)) % 3 == 0
    score = accuracy_on([{"x": it} for it in np.split(x[~calibrates], 25)], labels[~calibrates])
    batches = list(torch.from_numpy(x[calibrates]).split(10))
    return Task(pretrained("ResNet-50"), batches, score, inputs_of((1,)))


def small_resnet():
    stem = nn.Conv2d(1, 32, 3, 1, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    return nn.Sequential(*stem, Block(32, 32, 1), Block(32, 64, 2), Block(64, 128, 2), *head)


def trained_small_resnet(x, y):
    torch.manual_seed(0)
    model, steps = small_resnet().to(memory_format=torch.channels_last), -(-len(x) // 128)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, FASHION_EPOCHS * steps)
    for _ in range(FASHION_EPOCHS):
        for chosen in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[chosen]), y[chosen].long()).backward()
            optimizer.step()
            rates.step()
    return model.eval()


def fashion(_):
    (x, y), (unseen, labels) = (images(FASHION, part) for part in ("train", "t10k"))
    x, unseen = torch.from_numpy(x).reshape(-1, 1, 28, 28), unseen.reshape(-1, 1, 28, 28)
    if not (path := KEPT / "small-resnet.pt").exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        torch.save(trained_small_resnet(x, torch.tensor(y)).state_dict(), path)
    model = small_resnet().to(memory_format=torch.channels_last).eval()
    model.load_state_dict(torch.load(path))
    score = accuracy_on([{"x": it} for it in np.split(unseen, 50)], labels)
    return Task(model, list(x.split(128)), score, {"x": x[:64].clone()})


TASKS = {"DistilBERT": distilbert, "MiniLM-L6": minilm, "ResNet-50": resnet50, "ResNet-8": fashion}


@functools.lru_cache(1)
def task_named(name, folder):
    return TASKS[name](folder)


def with_one_output(model):
    return FirstOutput(model).eval()


def in_pytorch(model):
    @torch.inference_mode()
    def run(arrays):
        return with_one_output(model)(*map(torch.from_numpy, arrays.values())).numpy()

    return run
