"""Finds every way in which a tokenizer or a model disagrees with a vocabulary."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from t5torchdata.vocab.base import Vocabulary, sentinel_name
from t5torchdata.vocab.loading import DEFAULT_VOCAB_PATH, get_vocabulary
from t5torchdata.vocab.probes import encoding_differences

_SHOWN = 3


class VocabularyMismatch(AssertionError, ValueError):
    """Lists all the differences that were found."""


def assert_vocabs(tokenizer: Any, vocab_path: Any = DEFAULT_VOCAB_PATH, model: Any = None) -> None:
    """Raise an AssertionError unless `tokenizer` and `model` agree with the vocabulary.

    `model` may be a config, a folder or a hub id.
    `tokenizer` may be None, to check only the model.
    """
    vocabulary = get_vocabulary(vocab_path)
    found: list[str] = []
    if tokenizer is not None:
        found += differences(vocabulary, get_vocabulary(tokenizer), "the tokenizer")
    if model is not None:
        found += model_differences(vocabulary, model)
    raise_differences(f"The vocabulary {vocabulary.name} does not match", found)


def raise_differences(heading: str, found: Sequence[str]) -> None:
    if found:
        raise VocabularyMismatch("\n- ".join([f"{heading}:", *found]))


def differences(ours: Vocabulary, theirs: Vocabulary, them: str) -> Iterator[str]:
    for role in ("pad_id", "eos_id", "unk_id"):
        if getattr(ours, role) != getattr(theirs, role):
            yield f"{role} is {getattr(ours, role)}, but {getattr(theirs, role)} in {them}."
    yield from _piece_differences(ours, theirs, them)
    yield from _sentinel_differences(ours, theirs, them)
    for label, (one, other) in encoding_differences(ours, theirs).items():
        yield f"The {label} probe text encodes as {one}, but as {other} in {them}."


def _piece_differences(ours: Vocabulary, theirs: Vocabulary, them: str) -> Iterator[str]:
    # Tokens added after the sentinels shift nothing, and a sentinel may stand in for a byte.
    sentinels = ours.sentinel_ids + theirs.sentinel_ids
    stop = max(sentinels) if sentinels and ours.kind != "bytes" else ours.vocab_size
    borrowed = set(sentinels) if ours.kind == theirs.kind == "bytes" else set()
    wrong = [
        i for i in range(stop) if ours.pieces.get(i) != theirs.pieces.get(i) and i not in borrowed
    ]
    wrong += [i for i, piece in ours.pieces.items() if i > stop and theirs.pieces.get(i) != piece]
    if wrong:
        examples = "; ".join(
            f"id {i} is {ours.pieces.get(i)!r}, but {theirs.pieces.get(i)!r} in {them}"
            for i in wrong[:_SHOWN]
        )
        yield f"{len(wrong)} pieces differ: {examples}."


def _sentinel_differences(ours: Vocabulary, theirs: Vocabulary, them: str) -> Iterator[str]:
    if ours.extra_ids != theirs.extra_ids:
        yield (
            f"There are {ours.extra_ids} sentinels, but {theirs.extra_ids} in {them}. "
            "Give both the same extra_ids."
        )
    pairs = enumerate(zip(ours.sentinel_ids, theirs.sentinel_ids, strict=False))
    wrong = [
        f"{sentinel_name(number)} is {one}, but {other} in {them}"
        for number, (one, other) in pairs
        if one != other
    ]
    if wrong:
        yield f"{len(wrong)} sentinels differ: {'; '.join(wrong[:_SHOWN])}."
        if ours.kind == theirs.kind == "bytes":
            yield (
                'The sentinels of "byt5" are those of Google\'s checkpoints, which ByT5Tokenizer '
                'does not follow. Use "byt5-hf" with that tokenizer, or leave the tokenizer out.'
            )


def model_differences(vocabulary: Any, model: Any, decodes: bool = True) -> Iterator[str]:
    """Also takes a seqio vocabulary. One that the model only reads has only to fit."""
    if isinstance(model, str | os.PathLike):
        from transformers import AutoConfig

        model = AutoConfig.from_pretrained(model)
    config = getattr(model, "config", model)
    embeddings = getattr(model, "get_input_embeddings", lambda: None)()
    size = getattr(embeddings, "num_embeddings", config.vocab_size)
    if size < vocabulary.vocab_size:
        yield (
            f"There are {vocabulary.vocab_size} ids, but the model has {size} embeddings. "
            f"Give it a vocab_size of at least {vocabulary.vocab_size}."
        )
    if not decodes:
        return
    expected = {"pad_token_id": vocabulary.pad_id, "eos_token_id": vocabulary.eos_id}
    if config.is_encoder_decoder:
        expected["decoder_start_token_id"] = vocabulary.pad_id
    elif getattr(config, "pad_token_id", None) is None:
        del expected["pad_token_id"]
    for setting, wanted in expected.items():
        actual = getattr(config, setting, None)
        if wanted is not None and wanted not in (actual if isinstance(actual, list) else [actual]):
            yield f"The model's {setting} is {actual}. Set it to {wanted}."
