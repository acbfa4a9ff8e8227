"""What the examples share: some English, a T5 that trains on a CPU, and their options."""

import argparse
import contextlib
import os
from pathlib import Path
from pydoc_data.topics import topics

from transformers import T5Config, T5ForConditionalGeneration


def sample_text(folder: Path) -> Path:
    """Python's own help topics, one a line."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{os.getpid()}.draft"  # Ranks may run this at the same time.
    draft.write_text("\n".join(" ".join(text.split()) for text in topics.values()), "utf-8")
    with contextlib.suppress(FileExistsError):
        os.link(draft, folder / "english.txt")
    draft.unlink()
    return folder / "english.txt"


def tiny_t5(vocabulary) -> T5ForConditionalGeneration:
    sizes = {"d_model": 64, "d_ff": 128, "d_kv": 16, "num_heads": 4, "num_layers": 2}
    config = T5Config(vocab_size=vocabulary.vocab_size, decoder_start_token_id=0, **sizes)
    return T5ForConditionalGeneration(config)


def options(name: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("shards", nargs="?", help="your text; without it, a small English sample")
    parser.add_argument("--vocab", default="google-t5/t5-small")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs", name))
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    parsed.shards = parsed.shards or sample_text(parsed.out)
    return parsed
