"""Tuned text encoders on real, padded batches, beside every stock way to speed them up.

    python benchmarks/text_encoders.py SENTENCES.csv [MODEL ...] [--batch 1,8,32] [--threads 1,2]

SENTENCES.csv has the columns text and label, where 1 is a good review. A model is a short name below, or
any id on the hub. Exports go to the current folder.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from rivals import all_stock, model_data, standings

import harness
from harness.core import machine

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
PASSAGES, QUERY_WORDS = 10, 5


def as_pairs(sentences):
    """The start of every tenth sentence is the query for that one and the nine after it."""
    passages = pd.read_csv(sentences)["text"]
    queries = passages.str.split().str[:QUERY_WORDS].str.join(" ")[passages.index // PASSAGES * PASSAGES]
    pd.DataFrame({"query": queries.to_numpy(), "passage": passages}).to_csv("pairs.csv", index=False)
    return "pairs.csv"


def run(name, sentences, **cells):
    model, data = f"hf:{MODELS.get(name, name)}", as_pairs(sentences) if name == "reranker" else sentences
    name = name.rpartition("/")[2]
    tuning = harness.tune(model, name=name, data=data, seconds=600, **cells)
    print(f"{name}: searched for {tuning.seconds:.0f} s", flush=True)
    with model_data(model, {"data": data}) as samples, tempfile.TemporaryDirectory() as scratch:
        calibration = [batch.feed for batch in samples.splits.train.first(128).batches(1)]
        rivals = all_stock(Path("exports", name, "model.fp32.onnx"), calibration, Path(scratch), "bert")
        return [{"model": name} | row for row in standings(tuning, samples, rivals)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sentences")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--batch", default="1,8,32")
    parser.add_argument("--threads", default="1,2")
    given = parser.parse_args()
    for name in given.models:
        rows = run(name, given.sentences, batch=given.batch, threads=given.threads)
        print(pd.DataFrame(rows).to_markdown(index=False), flush=True)
    print(machine.processor()[0])
