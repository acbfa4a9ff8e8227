"""The objectives in numba, with no TensorFlow in the process."""

import numpy as np

from t5torchdata.engines import kernels
from t5torchdata.objectives.recipe import Recipe
from t5torchdata.rows import Column, Counts, Rows
from t5torchdata.vocab.base import Vocabulary


class NativeEngine:
    page_bytes = 8 << 20
    needs_tensorflow = False

    def __init__(self, recipe: Recipe, vocabulary: Vocabulary) -> None:
        self._lengths = recipe.lengths
        denoisers = recipe.denoisers
        objectives = [denoiser.objective for denoiser in denoisers if denoiser.objective]
        windows = np.arange(max(denoiser.window for denoiser in denoisers) + 1)
        prefixes = np.zeros((len(denoisers), max(len(one.prefix) for one in denoisers)), np.int32)
        for row, denoiser in zip(prefixes, denoisers, strict=True):
            row[: len(denoiser.prefix)] = denoiser.prefix
        self._tables = (
            np.array([objective.noise for objective in objectives], np.int64),
            np.array([objective.noise_density for objective in objectives], np.float64),
            np.array([np.stack(objective.counts(windows), 1) for objective in objectives]),
            prefixes,
            np.array([len(denoiser.prefix) for denoiser in denoisers], np.int64),
            np.array(vocabulary.sentinel_ids, np.int32),
            vocabulary.eos_id,
        )

    def __call__(self, windows: Rows, key: int) -> Rows:
        return self.keyed(windows, np.arange(len(windows)) ^ key)

    def keyed(self, windows: Rows, keys: Counts) -> Rows:
        """Like calling the engine, but each window has a key of its own."""
        tokens = windows.columns["targets"]
        if "inputs" not in self._lengths:
            return Rows.untagged({"targets": tokens})
        inputs, targets = (
            np.empty((len(windows), self._lengths[name] + kernels.CHUNK), np.int32)
            for name in ("inputs", "targets")
        )
        source = (tokens.values, tokens.starts, tokens.lengths)
        lengths = kernels.denoise(source, windows.tags, keys, self._tables, inputs, targets)
        return Rows.untagged(
            {
                "inputs": Column.from_matrix(inputs, lengths[0]),
                "targets": Column.from_matrix(targets, lengths[1]),
            }
        )
