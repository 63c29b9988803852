"""examples/sparse_classifier.py, on a tiny model that needs no download."""

import random
import runpy
import sys

import pytest

import pysdnn
from tests.processes import ROOT

transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghij"]


def test_it_saves_a_sparse_model_with_the_names_that_classify_c_uses(tmp_path, monkeypatch, capsys):
    sizes = {"dim": 16, "hidden_dim": 32, "n_heads": 2, "n_layers": 1}
    config = transformers.DistilBertConfig(vocab_size=len(WORDS), **sizes)
    transformers.DistilBertForSequenceClassification(config).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    lines = (" ".join(random.Random(n).choices(WORDS[5:], k=2 + n % 5)) for n in range(40))
    (text := tmp_path / "text").write_text("\r\n".join(lines) + "\n\n", "utf-8-sig")
    output = tmp_path / "small.safetensors"
    arguments = [text, output, "--model", tmp_path, "--keep", 0.5]
    monkeypatch.setattr(sys, "argv", ["sparse_classifier.py", *map(str, arguments)])

    runpy.run_path(str(ROOT / "examples" / "sparse_classifier.py"))

    net, printed = pysdnn.load(output), capsys.readouterr().out
    names = [it.name for it in (*net.inputs, *net.outputs)]
    assert names == ["input_ids", "attention_mask", "logits"]
    assert net.nnz <= 0.5 * (4 * 16 * 16 + 2 * 16 * 32) + 16 * 16 + 16 * 2
    assert "of 4 unseen sentences" in printed
    first, *ids, last = map(int, printed.split(str(output))[-1].split())
    assert (first, last) == (2, 3)
    assert ids
    assert min(ids) >= 5
