"""Trains for the torchrun tests, and writes what each rank saw to OUT/<name>-<rank>.pt."""

import itertools
import sys
from pathlib import Path

import torch
from helpers import make, plain, tiny_t5
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

from t5torchdata import T5Trainer


class StopAt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def arguments(out, batch_size=4, **changes):
    defaults = {
        "per_device_train_batch_size": batch_size,
        "per_device_eval_batch_size": batch_size,
        "use_cpu": True,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "learning_rate": 1e-2,
    }
    return TrainingArguments(out, **defaults | changes)


def train(dataset, args, stop_at=None, resume=None, trainer_class=T5Trainer, **model_settings):
    model, seen = tiny_t5(**model_settings), []
    model.register_forward_pre_hook(
        lambda _, __, batch: seen.extend(plain([{k: batch[k] for k in KEYS}])), with_kwargs=True
    )
    trainer = trainer_class(model, args, train_dataset=dataset, callbacks=[StopAt(stop_at)])
    trainer.train(resume)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {"weights": model.state_dict(), "batches": seen, "losses": losses}


KEYS = ("input_ids", "attention_mask", "labels")
SGD = {"optim": "sgd", "max_grad_norm": 0, "learning_rate": 0.1}


def evaluate(dataset, out, batch_size):
    def count(prediction):
        return {"rows": len(prediction.label_ids), "tokens": (prediction.label_ids != -100).sum()}

    trainer = T5Trainer(
        tiny_t5(),
        arguments(out, batch_size),
        compute_metrics=count,
        preprocess_logits_for_metrics=lambda logits, _: logits[0].argmax(-1),
    )
    return trainer.evaluate(dataset)


def prepared_by_accelerate(dataset, batch_size, dispatch, workers):
    from accelerate import Accelerator, DataLoaderConfiguration

    settings = DataLoaderConfiguration(dispatch_batches=dispatch)
    loader = DataLoader(dataset, batch_size, num_workers=workers)
    return plain(Accelerator(cpu=True, dataloader_config=settings).prepare(loader))


def two_ranks(out, corpus, store, five_rows):
    built_early = make(corpus)
    steps = {"max_steps": 6, "gradient_accumulation_steps": 2}
    endless = make(corpus, epochs=None)
    yield "whole", train(endless, arguments(out, **steps))
    train(endless, arguments(out / "raw", **steps), stop_at=3)
    yield "resumed", train(endless, arguments(out / "raw", **steps), resume=True)
    train(make(store, 3), arguments(out / "store", 3, max_steps=6), stop_at=3)
    one_step = arguments(out, 2, max_steps=1, gradient_accumulation_steps=2, **SGD)
    yield "filler", train(make(five_rows, 2), one_step, dropout_rate=0)
    yield "evaluation", evaluate(make(five_rows, 2), out, 2)
    try:
        train(make(corpus, seed=torch.distributed.get_rank()), arguments(out, max_steps=1))
    except ValueError as error:
        yield "seed by rank", str(error)
    yield "built early", plain(built_early)
    spawned = DataLoader(built_early, None, num_workers=1, multiprocessing_context="spawn")
    yield "spawned", plain(spawned)
    single = {"batch_size": None, "output_format": "hf"}
    stock = arguments(out, 64, num_train_epochs=1)
    yield "stock Trainer", train(make(store, **single), stock, trainer_class=Trainer)["batches"]
    for dispatch, workers in itertools.product([None, False], [0, 2]):
        batches = prepared_by_accelerate(make(corpus, **single), 7, dispatch, workers)
        yield f"accelerate {dispatch} {workers}", batches
    yield "accelerate batched", prepared_by_accelerate(make(corpus, 7), None, None, 0)


def three_ranks(out, corpus, store, five_rows):
    checkpoint = str(out / "store" / "checkpoint-3")
    yield "three", train(make(store, 2), arguments(out, 2, max_steps=6), resume=checkpoint)


def seqio_tasks(out, corpus, store, five_rows):
    import seqio_tasks

    from t5torchdata import SeqioDataset

    args = arguments(out, max_steps=12, learning_rate=0.05)
    mixture = SeqioDataset(
        seqio_tasks.span_mixture(23), {"inputs": 32, "targets": 12}, 4, epochs=None
    )
    yield "mixture", train(mixture, args)["losses"]
    pairs = SeqioDataset("pairs", {"inputs": 24, "targets": 24}, 4, pack=True)
    yield "pairs", train(pairs, args)["losses"]


if __name__ == "__main__":
    out, *data = map(Path, sys.argv[2:])
    for name, result in globals()[sys.argv[1]](out, *data):
        torch.save(result, out / f"{name}-{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()
