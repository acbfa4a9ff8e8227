"""Runs a Hugging Face model on packed rows. On its own, it would ignore their segment ids."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from t5torchdata.batching import IGNORED

_OURS = {"inputs": "input_ids", "targets": "labels"}


def packed_forward(model: Any, batch: Mapping[str, torch.Tensor], **model_options: Any) -> Any:
    """Like `model(**batch)`, with the loss that the examples would have had unpacked.

    Takes either output format, and an encoder-decoder or a causal model, wrapped in DDP or not.
    """
    with packed_arguments(model, batch) as arguments:
        return model(**arguments, **model_options)


def is_packed(batch: Mapping[str, Any]) -> bool:
    return "targets_segment_ids" in batch


@contextlib.contextmanager
def packed_arguments(model: Any, batch: Mapping[str, torch.Tensor]) -> Iterator[dict[str, Any]]:
    """The model's arguments, valid inside the `with` block."""
    if not is_packed(batch):
        raise ValueError("This batch has no segment ids. Pass pack=True, or call the model itself.")
    while hasattr(model, "module"):
        model = model.module
    batch = {_OURS.get(name, name): tensor for name, tensor in batch.items()}
    labels, segments = batch["labels"], batch["targets_segment_ids"]
    starts_example = batch["targets_positions"] == 0
    arguments = {"use_cache": False, "labels": labels}
    decoder_mask = _mask(segments, segments, model.dtype, causal=True)
    if "inputs_segment_ids" not in batch:
        refuse_encoder(model)
        yield arguments | {
            "input_ids": labels.clamp(min=0),
            "attention_mask": decoder_mask,
            "position_ids": batch["targets_positions"],
            "labels": labels.masked_fill(starts_example, IGNORED),
        }
        return
    sources, start_id = batch["inputs_segment_ids"], model.config.decoder_start_token_id
    encoder_mask = _mask(sources, sources, model.dtype)

    def give_encoder_its_mask(encoder: Any, positional: Any, named: dict[str, Any]) -> Any:
        return positional, named | {"attention_mask": encoder_mask}

    # The model uses one mask for its encoder and for cross-attention. A hook gives the encoder its
    # own while keeping it inside the model's forward, where DDP and autocast apply.
    with model.get_encoder().register_forward_pre_hook(give_encoder_its_mask, with_kwargs=True):
        yield arguments | {
            "input_ids": batch["input_ids"],
            "attention_mask": _mask(segments, sources, model.dtype),
            "decoder_input_ids": labels.clamp(min=0)
            .roll(1, 1)
            .masked_fill(starts_example, start_id),
            "decoder_attention_mask": decoder_mask,
        }


def refuse_encoder(model: Any) -> None:
    """For batches without inputs, whose `input_ids` are the labels."""
    if model.config.is_encoder_decoder:
        raise ValueError(
            "These examples have only targets, so an encoder would be shown the answer. Use a "
            'causal model, or a task with inputs, such as "prefix_lm".'
        )


def _mask(
    queries: torch.Tensor, keys: torch.Tensor, dtype: torch.dtype, causal: bool = False
) -> torch.Tensor:
    """Additive, since eager attention adds a boolean mask as 0 and 1 without complaint."""
    # Padding may look anywhere: a position that sees nothing gives NaN in half precision.
    visible = (queries[:, :, None] == keys[:, None, :]) | (queries == 0)[:, :, None]
    visible = visible.tril() if causal else visible
    return torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)[
        :, None
    ]
