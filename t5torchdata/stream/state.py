"""The saved form of a position in a stream."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from t5torchdata.stream.plans import Progress

FORMAT_VERSION = 1


@dataclass(slots=True)
class Position:
    epoch: int
    progress: Progress | None = None  # None at the start of the epoch.
    served: int = 0  # Items of the next step that were already handed to accelerate.


def to_state(position: Position, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "settings": dict(settings),
        "epoch": position.epoch,
        "progress": copy.deepcopy(position.progress),
        "served": position.served,
    }


def from_state(state: Any, settings: Mapping[str, Any]) -> Position:
    version = state.get("version") if isinstance(state, Mapping) else None
    if version is not None and version != FORMAT_VERSION:
        raise ValueError(
            f"This state has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade t5torchdata."
        )
    if version is None or not {"settings", "epoch", "progress", "served"} <= state.keys():
        raise ValueError(
            "This is not what state_dict() of a t5torchdata dataset or loader returns."
        )
    saved = state["settings"]
    changed = [
        f"{name} was {saved.get(name)} and is now {settings.get(name)}"
        for name in {**saved, **settings}
        if saved.get(name) != settings.get(name)
    ]
    if changed:
        raise ValueError(
            f"This state belongs to another stream: {'; '.join(changed)}. Use the data and "
            "arguments that it was saved with, or start without it."
        )
    return Position(state["epoch"], copy.deepcopy(state["progress"]), state["served"])
