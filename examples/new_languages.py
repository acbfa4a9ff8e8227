"""From raw text in several languages to a vocabulary, a mixture and a tiny model.

python examples/new_languages.py OUT_DIR [NAME=SHARDS ...]
"""

import random
import sys
from pathlib import Path

import babel
import torch
from tiny import sample_text, tiny_t5
from transformers import AutoTokenizer

from t5torchdata import Mixture, T5PretrainingDataset, assert_vocabs, train_vocabulary

out = Path(sys.argv[1])
sources = dict(argument.split("=", 1) for argument in sys.argv[2:])
if not sources:
    # Real words in three more scripts: the names of places and languages in Unicode's CLDR.
    sources = {"en": sample_text(out)}
    for code in ("hi", "ru", "ja"):
        locale, rng = babel.Locale(code), random.Random(0)
        names = [*locale.territories.values(), *locale.languages.values()]
        sources[code] = out / f"{code}.txt"
        lines = (", ".join(rng.sample(names, 12)) for _ in range(300))
        sources[code].write_text("\n".join(lines), "utf-8")

mixture = Mixture(sources, temperature=1 / 0.3)
trained = train_vocabulary(mixture, out / "tokenizer", 2000, byte_fallback=True, overwrite=True)
print(trained)

settings = {"inputs_len": 64, "epochs": None, "engine": "native", "output_format": "hf"}
dataset = T5PretrainingDataset(mixture, batch_size=16, vocab_path=trained, **settings)
for name, epochs in dataset.epochs_after(60).items():
    print(f"{name}: {dataset.rates[name]:.0%} of the examples, {epochs:.2f} epochs")

torch.manual_seed(0)
model = tiny_t5(dataset.vocabulary)
assert_vocabs(AutoTokenizer.from_pretrained(out / "tokenizer"), trained, model)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step, batch in zip(range(1, 61), dataset, strict=False):
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 1 or step % 20 == 0:
        print(f"step {step}: loss {loss.item():.2f}")
