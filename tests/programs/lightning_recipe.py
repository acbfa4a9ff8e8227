"""Stops and resumes Lightning with the recipe of the manual, found in the working folder."""

import runpy

import lightning
import torch
from helpers import make, plain

LightningLoader = runpy.run_path("recipe.py")["LightningLoader"]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen += plain([batch])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(steps, checkpoint=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        ".", "{step}", every_n_train_steps=1, save_top_k=-1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_steps=steps,
        accumulate_grad_batches=2,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    loader = LightningLoader(make("a.txt", epochs=None).loader(2), 9 * 2)
    trainer.fit(model := Recorder(), loader, ckpt_path=checkpoint)
    return model.seen


seen = fit(4)[:6] + fit(7, "step=3.ckpt")[:4] + fit(9, "step=5.ckpt")
assert seen == plain(make("a.txt", epochs=None).loader(2), 18)
print("resumed exactly")
