import json
from types import SimpleNamespace

import pytest
import torch
from helpers import TESTS, make, plain

from t5torchdata import tokens_to_batches

# Recorded from t5.models.hf_model.tokens_to_batches on TensorFlow 2.12.
CASES = json.loads((TESTS / "data" / "tokens_to_batches.json").read_text())


def batches_for(case, examples):
    keys = case["sequence_length"]
    features = {key: SimpleNamespace(add_eos=key in case["eos_keys"]) for key in keys}
    task = SimpleNamespace(output_features=features)
    return plain(tokens_to_batches(examples, keys, case["batch_size"], list(keys), task))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_gives_the_recorded_batches(case):
    assert batches_for(case, case["examples"]) == case["expected_batches"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [c for c in CASES if "extra" not in c["name"]], ids=lambda c: c["name"]
)
def test_takes_a_tf_dataset(case):
    import tensorflow as tf

    signature = dict.fromkeys(case["sequence_length"], tf.TensorSpec([None], tf.int32))
    dataset = tf.data.Dataset.from_generator(lambda: case["examples"], output_signature=signature)
    assert batches_for(case, dataset) == case["expected_batches"]


def test_a_missing_length_is_refused():
    with pytest.raises(ValueError, match=r"sequence_length\['targets'\]"):
        tokens_to_batches([], {"inputs": 4}, 2, ["inputs", "targets"])


def test_batches_are_long_tensors_with_ignored_padding(corpus):
    batches = list(make(corpus, 8, inputs_len=512, shuffle=False))
    assert {name: (ids.dtype, ids.shape) for name, ids in batches[0].items()} == {
        "inputs": (torch.int64, (8, 512)),
        "inputs_mask": (torch.int64, (8, 512)),
        "targets": (torch.int64, (8, 114)),
        "targets_mask": (torch.int64, (8, 114)),
    }
    last = batches[-1]
    assert not last["inputs_mask"].all()
    assert torch.equal(last["inputs"] != 0, last["inputs_mask"].bool())
    assert torch.equal(last["targets"] != -100, last["targets_mask"].bool())


def test_formats_and_single_examples_hold_the_same_ids(corpus):
    t5, hf = next(iter(make(corpus))), next(iter(make(corpus, output_format="hf")))
    assert list(hf) == ["input_ids", "attention_mask", "labels", "decoder_attention_mask"]
    assert all(map(torch.equal, t5.values(), hf.values()))
    assert plain(make(corpus, None), 1) == [{name: ids[0].tolist() for name, ids in t5.items()}]
