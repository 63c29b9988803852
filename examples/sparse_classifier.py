"""Makes a Hugging Face text classifier sparse, and saves it for examples/c/classify.c.

    python sparse_classifier.py sentences.txt classifier.safetensors

The text file has one sentence a line, like those that the model will see. It needs no labels.
"""

import argparse
import random
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import pysdnn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("sentences", type=Path, help="the text file")
parser.add_argument("output", type=Path, help="the model file to write")
parser.add_argument(
    "--model",
    default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    help="a name on the Hugging Face Hub, or a folder",
)
parser.add_argument("--keep", type=float, default=0.1, help="the share of the weights that stay")
parser.add_argument("--train", action="store_true", help="use fssl, which is slower and better")
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForSequenceClassification.from_pretrained(arguments.model).eval()
texts = [line for line in arguments.sentences.read_text("utf-8-sig").splitlines() if line.strip()]
if len(texts) < 20:
    parser.error(f"{arguments.sentences} has {len(texts)} sentences; give a few hundred or more")


def batches_of(texts: list[str]) -> list[dict[str, torch.Tensor]]:
    """Put sentences of about one length together, so that little time goes on padding."""
    texts = sorted(texts, key=lambda text: len(tokenizer.tokenize(text)))
    options = {"padding": True, "truncation": True, "return_token_type_ids": False}
    parts = (texts[first : first + 32] for first in range(0, len(texts), 32))
    return [dict(tokenizer(part, return_tensors="pt", **options)) for part in parts]


random.Random(0).shuffle(texts)
held_out = min(500, len(texts) // 10)
unseen, batches = batches_of(texts[:held_out]), batches_of(texts[held_out:])

if arguments.train:
    checkpoint = arguments.output.with_suffix(".checkpoint")
    small = pysdnn.torch.fssl(model, batches, keep=arguments.keep, checkpoint=checkpoint).model
else:
    small = pysdnn.torch.prune(model, batches, keep=arguments.keep)

net = pysdnn.from_torch(small, example=batches[0])
pysdnn.save(net, arguments.output)

agreeing = 0
for batch in unseen:
    with torch.inference_mode():
        wanted = model(**batch).logits.argmax(1).numpy()
    found = pysdnn.infer(net, {name: tensor.numpy() for name, tensor in batch.items()}).argmax(1)
    agreeing += (found == wanted).sum()
print(f"It agrees with the dense model on {agreeing} of {held_out} unseen sentences.")
print(f"To classify {texts[0]!r} from C:")
print("classify", arguments.output, *tokenizer(texts[0], truncation=True).input_ids)
