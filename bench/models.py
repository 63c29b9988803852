"""Whole models, pruned by magnitude in every layer but the first convolution and the head."""

from typing import NamedTuple

import torch
import transformers


class Model(NamedTuple):
    kind: str  # its class in transformers
    path: str | None  # on the Hugging Face Hub, or None for random weights
    sizes: tuple  # of the batch, with the tokens of a text


MODELS = {
    "DistilBERT": Model(
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        ((1, 128), (16, 128)),
    ),
    "MiniLM-L6": Model("BertModel", "sentence-transformers/all-MiniLM-L6-v2", ((1, 16), (32, 64))),
    "ViT-B/16": Model("ViTForImageClassification", "google/vit-base-patch16-224", ((1,),)),
    "ResNet-50": Model("ResNetForImageClassification", "microsoft/resnet-50", ((1,), (16,))),
    "MobileNetV2": Model("MobileNetV2ForImageClassification", None, ((1,),)),
}


class FirstOutput(torch.nn.Module):
    """Gives every runtime the same plain signature."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, mask=None):
        y = self.model(x) if mask is None else self.model(x, attention_mask=mask)
        return y if isinstance(y, torch.Tensor) else y[0]


def inputs_of(sizes):
    generator = torch.Generator().manual_seed(0)
    if len(sizes) == 1:
        return {"x": torch.randn(*sizes, 3, 224, 224, generator=generator)}
    ids = torch.randint(1000, 30000, sizes, generator=generator)
    return {"x": ids, "mask": torch.ones_like(ids)}


@torch.no_grad()
def pruned_model(name, sparsity):
    kind, path, _ = MODELS[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    model = (
        kind.from_pretrained(path)
        if path
        else kind(kind.config_class(num_labels=1000, tf_padding=False))
    )
    layers = [
        it for it in model.base_model.modules() if isinstance(it, torch.nn.Linear | torch.nn.Conv2d)
    ]
    for layer in layers[isinstance(layers[0], torch.nn.Conv2d) :]:
        if sparsity and getattr(layer, "groups", 1) == 1:
            sizes = layer.weight.abs()
            layer.weight[
                sizes <= sizes.flatten().kthvalue(int(sparsity * sizes.numel())).values
            ] = 0
    if not path:  # with no statistics, its values would shrink into subnormals
        for norm in model.eval().modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.train().momentum = 1.0
        model(**{"pixel_values": inputs_of((4,))["x"]})
    return FirstOutput(model).eval()
