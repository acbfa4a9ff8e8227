"""`SeqioDataset` against draining the same Task in TensorFlow, and against a simple bridge."""

import functools
import itertools
import logging

import peers
import torch
from harness import documents, drain, race, table, write_shards
from reading import sentences

from t5torchdata import SeqioDataset
from t5torchdata.tf.runtime import seqio, tf


def _in_tensorflow(task, lengths) -> None:
    examples = task.get_dataset(lengths, shuffle=True, seed=0)
    examples.reduce(0, lambda count, _: count + 1)


def _example_by_example(task, lengths) -> None:
    def pad(example):
        padded = {k: tf.pad(example[k], [[0, n - tf.size(example[k])]]) for k, n in lengths.items()}
        masks = {f"{k}_mask": tf.cast(ids > 0, tf.int32) for k, ids in padded.items()}
        padded["targets"] = tf.where(padded["targets"] > 0, padded["targets"], -100)
        return padded | masks

    batches = task.get_dataset(lengths, shuffle=True, seed=0).map(pad, tf.data.AUTOTUNE).batch(128)
    drain({k: torch.tensor(v).long() for k, v in b.items()} for b in batches.as_numpy_iterator())


def seqio_bridge() -> None:
    spans = peers.stock_task(write_shards("half", documents()[::2], "txt"))
    lines = write_shards("pairs", sentences()[:40_000], "txt")
    steps = [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim]
    pairs = spans.replace(
        source=seqio.TextLineDataSource({"train": f"{lines}/*"}),
        preprocessors=[seqio.map_over_dataset(lambda x: {"inputs": x, "targets": x}), *steps],
    )
    short = {"inputs": 512, "targets": 512}
    logging.getLogger("t5torchdata").setLevel(logging.ERROR)  # Some sentences are cut.
    rows = []
    for name, task, lengths in [
        ("span corruption", spans, peers.LENGTHS),
        ("sentence pairs", pairs, short),
    ]:
        seconds = race(
            {
                "ours": functools.partial(drain, SeqioDataset(task, lengths, 128)),
                "drained": functools.partial(_in_tensorflow, task, lengths),
                "simple": functools.partial(_example_by_example, task, lengths),
            }
        )
        rows.append(
            [name, seconds["drained"] / seconds["ours"], seconds["simple"] / seconds["ours"]]
        )
    table(["SeqioDataset", "x the Task drained in TensorFlow", "x padding in tf.data"], rows)
    unpacked, packed = (
        sum(
            int(b["inputs_mask"].sum())
            for b in itertools.islice(SeqioDataset(pairs, short, 128, pack=p), 10)
        )
        for p in (False, True)
    )
    print(f"Packing sentences into 512 tokens: {packed / unpacked:.1f}x the real tokens a batch\n")
