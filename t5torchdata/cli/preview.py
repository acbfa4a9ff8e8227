"""`t5torchdata preview`: examples as text, with each span in the colour of its sentinel."""

import itertools
from collections.abc import Iterator

from rich.text import Text

from t5torchdata.cli.terminal import safe, show
from t5torchdata.dataset import T5PretrainingDataset
from t5torchdata.vocab.base import Vocabulary

_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")


def show_examples(dataset: T5PretrainingDataset, count: int) -> None:
    for number, example in enumerate(itertools.islice(dataset, count), 1):
        show(safe(f"Example {number}", "bold underline"))
        for name in dataset.batch_format.features:
            if name in example:
                ids = example[name][example[f"{name}_mask"] == 1].tolist()
                parts = _coloured(ids, dataset.vocabulary, colour_text=name == "targets")
                label = safe(f"{name} ({len(ids)} tokens): ", "bold")
                show(label, Text(dataset.vocabulary.span_separator).join(parts))
        show()


def _coloured(ids: list[int], vocabulary: Vocabulary, colour_text: bool) -> Iterator[Text]:
    colours = dict(zip(vocabulary.sentinel_ids, itertools.cycle(_COLOURS)))
    colour = ""
    for text, control_id in vocabulary.spans(ids):
        if control_id is None:
            yield safe(text, colour if colour_text else "")
        else:
            colour = colours.get(control_id, "")
            yield safe(text, f"bold {colour}" if colour else "dim")
