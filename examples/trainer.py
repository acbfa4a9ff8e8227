"""Pretrain a tiny T5 with T5Trainer. Run it again, and it goes on from its last checkpoint.

python examples/trainer.py [SHARDS]
torchrun --nproc-per-node 2 examples/trainer.py [SHARDS]
"""

import torch
from tiny import options, tiny_t5
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from t5torchdata import T5PretrainingDataset, T5Trainer

args = options("trainer")
dataset = T5PretrainingDataset(
    args.shards, batch_size=8, inputs_len=64, vocab_path=args.vocab, epochs=None, engine="native"
)
set_seed(0)
trainer = T5Trainer(
    model=tiny_t5(dataset.vocabulary),
    train_dataset=dataset,
    args=TrainingArguments(
        output_dir=args.out,
        per_device_train_batch_size=8,
        max_steps=args.steps,
        learning_rate=5e-3,
        lr_scheduler_type="constant",
        logging_steps=10,
        save_steps=50,
        use_cpu=not torch.cuda.is_available(),  # Without it, CPU ranks would not join up.
    ),
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.out))
trainer.accelerator.end_training()
