"""What the model layer costs: an encoder with a graph against the stock one, and `g2g predict` by parts."""

import copy
import os
import time

import pytest
import torch
from transformers import BertConfig, BertModel

import g2g
from bench import workloads
from g2g.formats import files

ENCODERS = {
    "6 x 384": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "12 x 768": {},
}
TOKENS = 1024


def alternating(benchmark, first, second, rounds):
    """Times `first` with `second` run between its rounds, so that both meet the machine in the same state."""
    other = []

    def run_second():
        start = time.perf_counter()
        second()
        other.append(time.perf_counter() - start)

    benchmark.pedantic(first, setup=run_second, rounds=rounds, warmup_rounds=1)
    return torch.tensor(other[1:]).quantile(0.5).item()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("n", [32, 512])
@pytest.mark.parametrize("size", ENCODERS)
def test_encoder_pass(benchmark, size, n, precision):
    stock = BertModel(BertConfig(vocab_size=1000, **ENCODERS[size])).eval()
    ours = g2g.add_relations(copy.deepcopy(stock), workloads.NUM_LABELS)
    graph, mask = workloads.padded_sentences(TOKENS // n, n)
    inputs = {"input_ids": torch.randint(1000, (TOKENS // n, n)), "attention_mask": mask[:, 0, 0]}
    with torch.no_grad():
        torch.testing.assert_close(ours(**inputs, relations=graph)[0], stock(**inputs)[0], atol=1e-4, rtol=0)
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            rounds = 21 if ENCODERS[size] else 7
            seconds = alternating(
                benchmark, lambda: ours(**inputs, relations=graph), lambda: stock(**inputs), rounds
            )
    benchmark.extra_info.update(suite="encoder", size=size, n=n, precision=precision, stock_seconds=seconds)


@pytest.mark.skipif(not {"G2G_PARSER", "G2G_TEXT"} <= set(os.environ), reason="needs a parser and a file")
def test_predict(benchmark, tmp_path):
    """The network is the transformer's forward and the two scorers. All else counts against us."""
    model, path = g2g.load(os.environ["G2G_PARSER"]), os.environ["G2G_TEXT"]
    marks = []
    for part in (model.encoder.transformer, model.arcs, model.labels):
        part.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
        part.register_forward_hook(lambda *_: marks.append(time.perf_counter()))

    def predict():
        files.write(model.predict_many(files.read([path])), str(tmp_path / "out.conllu"))

    benchmark.pedantic(predict, rounds=1)
    words = sum(len(sentence.words) for document in files.read([path]) for sentence in document.sentences)
    benchmark.extra_info.update(
        suite="predict", source=os.path.basename(path), words=words, network_seconds=sum(marks)
    )
