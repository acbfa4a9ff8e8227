"""Tasks for the bridge's tests. Importing this loads TensorFlow."""

import functools
import itertools
import random

import seqio
import t5.data
import tensorflow as tf
from helpers import T5, english
from huggingface_hub import hf_hub_download

SPIECE = hf_hub_download(T5, "spiece.model")
VOCABULARY = seqio.SentencePieceVocabulary(SPIECE, 100)
FEATURES = {
    "inputs": seqio.Feature(VOCABULARY, required=False),
    "targets": seqio.Feature(VOCABULARY),
}
TOKENISE = [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim]
_names = (f"task_{number}" for number in itertools.count())


def generated(texts, endless=False):
    def dataset_fn(split, shuffle_files, seed=None):
        def generate():
            order = random.Random(seed).sample(texts, len(texts)) if shuffle_files else texts
            yield from itertools.cycle(order) if endless else order

        return tf.data.Dataset.from_generator(
            generate, output_signature=tf.TensorSpec([], tf.string)
        )

    return seqio.FunctionDataSource(dataset_fn, ["train"])


@seqio.map_over_dataset
def as_pair(line):
    return {"inputs": line, "targets": tf.strings.upper(line), "note": line, "score": 0.5}


@seqio.map_over_dataset
def as_targets(line):
    return {"targets": line}


def task(source, steps=(as_pair, *TOKENISE), features=FEATURES, name=None):
    return seqio.Task(name or next(_names), source, features, list(steps), shuffle_buffer_size=50)


def span_task(source, features=FEATURES):
    corrupt = functools.partial(t5.data.preprocessors.span_corruption, noise_density=0.15)
    return task(source, [as_targets, TOKENISE[0], corrupt, TOKENISE[1]], features)


def span_mixture(count):
    sources = (generated(english()[index : index + 300]) for index in range(count))
    return seqio.Mixture("spans", list(map(span_task, sources)), default_rate=1)


SHORT = [f"item {number}" for number in range(700)]
seqio.TaskRegistry.add("pairs", generated(SHORT), FEATURES, [as_pair, *TOKENISE])
