"""Turns whatever users pass as `vocab_path` into a vocabulary."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from t5torchdata.errors import whole_number
from t5torchdata.vocab import byte, hugging_face
from t5torchdata.vocab.base import T5_EXTRA_IDS, Vocabulary, find_sentinels
from t5torchdata.vocab.byte import ByteVocabulary
from t5torchdata.vocab.hugging_face import HuggingFaceVocabulary
from t5torchdata.vocab.probes import encoding_differences
from t5torchdata.vocab.sentence_piece import SentencePieceVocabulary, model_pieces

DEFAULT_VOCAB_PATH = "./vocabs/sentencepiece.model"
_BYTE_SENTINELS = {"byt5": byte.CHECKPOINT_SENTINELS, "byt5-hf": byte.TOKENIZER_SENTINELS}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MODEL_FILES = ("spiece.model", "sentencepiece.model", "sentencepiece.bpe.model", "tokenizer.model")
_CHOICES = (
    'Pass a SentencePiece file, a tokenizer or its folder, "byt5", or a hub id such as '
    '"google-t5/t5-small".'
)
ReadFile = Callable[[str], bytes | None]


def get_vocabulary(
    vocab_path: Any = DEFAULT_VOCAB_PATH, extra_ids: int | None = None
) -> Vocabulary:
    """Load a SentencePiece file, hub id, folder, tokenizer, seqio vocabulary or "byt5".

    Sentinels are found by name. `extra_ids` adds that many to a vocabulary without any; a bare
    SentencePiece file gets T5's 100 by default.

    >>> get_vocabulary("google-t5/t5-small").sentinel_ids[:2]
    (32099, 32098)
    """
    if extra_ids is not None:
        extra_ids = whole_number("extra_ids", extra_ids, minimum=0)
    if isinstance(vocab_path, str | os.PathLike):
        return _from_name(os.fspath(vocab_path), extra_ids)
    vocabulary = _from_object(vocab_path)
    special = vocabulary.special.with_sentinels(extra_ids, vocabulary.name)
    if special is vocabulary.special:
        return vocabulary
    return type(vocabulary)(vocabulary.model, special, vocabulary.name)


def get_output_features(vocab_path: Any = DEFAULT_VOCAB_PATH) -> dict[str, Any]:
    """T5's `inputs` and `targets` as `seqio.Feature`s. Loads TensorFlow."""
    vocabulary = get_vocabulary(vocab_path)
    from t5torchdata.tf.vocabulary import output_features

    return output_features(vocabulary.to_seqio())


def _from_name(name: str, extra_ids: int | None) -> Vocabulary:
    if name in _BYTE_SENTINELS:
        sentinels = _BYTE_SENTINELS[name]
        if (extra_ids or 0) > len(sentinels):
            raise ValueError(
                f"{name!r} has room for {len(sentinels)} sentinels, not {extra_ids}: further ids "
                'would stand for text. "byt5-hf" has 125, and ByT5Tokenizer(extra_ids=n) has n.'
            )
        return ByteVocabulary.with_sentinels(sentinels[:extra_ids], name)
    path = Path(name).expanduser()
    if path.is_dir():
        return _from_files(_folder_reader(path), name, extra_ids)
    if path.is_file():
        config = _config(_folder_reader(path.parent))
        if path.suffix == ".json":
            return _from_description(path.read_bytes(), None, config, name, extra_ids)
        default = config.get("extra_ids") if path.name == "spiece.model" else None
        default = T5_EXTRA_IDS if default is None else default
        return SentencePieceVocabulary.from_model(path.read_bytes(), name, extra_ids, default)
    if "://" in name:
        import fsspec

        with fsspec.open(name) as file:
            return SentencePieceVocabulary.from_model(file.read(), name, extra_ids, T5_EXTRA_IDS)
    if path.suffix in (".model", ".json", ".spm") or not _HUB_ID.fullmatch(name):
        raise FileNotFoundError(f"There is no vocabulary at {name}. {_CHOICES}")
    return _from_files(_hub_reader(name), name, extra_ids)


def _folder_reader(folder: Path) -> ReadFile:
    return lambda file: (folder / file).read_bytes() if (folder / file).is_file() else None


def _hub_reader(repo: str) -> ReadFile:
    import huggingface_hub

    def read(file: str) -> bytes | None:
        # The cache is asked first, so that a thousand ranks make no request.
        found = huggingface_hub.try_to_load_from_cache(repo, file)
        try:
            found = found or huggingface_hub.hf_hub_download(repo, file)
        except OSError as error:
            # Only a definite "no such file" may pass: ranks must not choose different files.
            answers = (getattr(one, "response", None) for one in (error, error.__cause__))
            if any(getattr(answer, "status_code", None) == 404 for answer in answers):
                return None
            raise FileNotFoundError(
                f"{repo} is not a local vocabulary, and its {file} could not be fetched from the "
                f"Hugging Face hub ({type(error).__name__}). {_CHOICES}"
            ) from error
        return Path(found).read_bytes() if isinstance(found, str) else None

    return read


def _config(read: ReadFile) -> dict[str, Any]:
    config: dict[str, Any] = orjson.loads(read("tokenizer_config.json") or b"{}")
    return config


def _from_files(read: ReadFile, name: str, extra_ids: int | None) -> Vocabulary:
    config = _config(read)
    if config.get("tokenizer_class") == "ByT5Tokenizer":
        raise ValueError(
            f'{name} is a byte vocabulary, which has two sentinel layouts. Pass "byt5" for that of '
            "Google's checkpoints, or \"byt5-hf\" for ByT5Tokenizer's."
        )
    description = read("tokenizer.json")
    if description is not None:
        return _from_description(description, read("spiece.model"), config, name, extra_ids)
    model = next(filter(None, map(read, _MODEL_FILES)), None)
    if model is None:
        raise FileNotFoundError(f"Found no spiece.model or tokenizer.json in {name}. {_CHOICES}")
    default = config.get("extra_ids", T5_EXTRA_IDS)
    return SentencePieceVocabulary.from_model(model, name, extra_ids, default)


def _from_description(
    description: bytes,
    model: bytes | None,
    config: dict[str, Any],
    name: str,
    extra_ids: int | None = None,
) -> Vocabulary:
    """Use the much faster SentencePiece `model` if it gives the ids that `description` does."""
    try:
        parsed = orjson.loads(description)
        ids = hugging_face.piece_ids(parsed)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{name} does not hold a valid tokenizer.json. {_CHOICES}") from error
    special = hugging_face.special_ids(ids, config, name).with_sentinels(extra_ids, name)
    steps = (parsed.get("normalizer"), parsed.get("pre_tokenizer"))
    if model is not None and all(map(hugging_face.only_imitates_sentencepiece, steps)):
        pieces = model_pieces(model, name)
        controls = {token["id"] for token in parsed.get("added_tokens", ()) if token["special"]}
        controls.update(special.sentinel_ids)
        same_ids = all(ids.get(piece) == i or i in controls for i, piece in enumerate(pieces))
        if same_ids and controls.issuperset(range(len(pieces), special.size)):
            return SentencePieceVocabulary(model, special, name)
    return HuggingFaceVocabulary(description, special, name)


def _from_object(source: Any) -> Vocabulary:
    if isinstance(source, Vocabulary):
        return source
    if isinstance(getattr(source, "wrapped", None), Vocabulary):
        return _from_object(source.wrapped)
    classes = {cls.__name__ for cls in type(source).__mro__}
    name = getattr(source, "name_or_path", "") or type(source).__name__
    if "ByT5Tokenizer" in classes:
        return ByteVocabulary.with_sentinels(find_sentinels(source.get_vocab().items()), name)
    if "ByteVocabulary" in classes:
        added = range(source.vocab_size - 1, byte.BYTE_IDS - 1, -1)
        return ByteVocabulary.with_sentinels(added or byte.CHECKPOINT_SENTINELS, name)
    if "SentencePieceVocabulary" in classes:
        name = source.sentencepiece_model_file
        return SentencePieceVocabulary.from_model(source.sp_model, name, None, 0)
    if hasattr(source, "backend_tokenizer"):
        return _from_tokenizer(source, name)
    if hasattr(source, "sp_model"):
        return _from_sentencepiece_tokenizer(source, name)
    raise ValueError(f"A {type(source).__name__} cannot serve as a vocabulary. {_CHOICES}")


def _from_tokenizer(tokenizer: Any, name: str) -> Vocabulary:
    description, config = (
        tokenizer.backend_tokenizer.to_str().encode(),
        tokenizer.special_tokens_map,
    )
    exact = _from_description(description, None, config, name)
    file = Path(getattr(tokenizer, "vocab_file", None) or "")
    if file.name != "spiece.model" or not file.is_file():
        return exact
    fast = _from_description(description, file.read_bytes(), config, name)
    # The object may have been changed since it was loaded from that file.
    return exact if encoding_differences(exact, fast) else fast


def _from_sentencepiece_tokenizer(tokenizer: Any, name: str) -> Vocabulary:
    model, ids = tokenizer.sp_model.serialized_model_proto(), tokenizer.get_vocab()
    if any(ids.get(piece) != i for i, piece in enumerate(model_pieces(model, name))):
        raise ValueError(f"{name} renumbers its SentencePiece model. Pass its tokenizer.json.")
    special = hugging_face.special_ids(ids, tokenizer.special_tokens_map, name)
    return SentencePieceVocabulary(model, special, name)
