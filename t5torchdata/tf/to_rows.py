"""Brings examples out of tf.data many at a time, since each fetch is slow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from t5torchdata.rows import Column, Rows
from t5torchdata.tf.runtime import tf

# No id is this low, so lengths can be read from the padding.
_PADDING = np.iinfo(np.int32).min


def paged(examples: Any, size: int) -> Any:
    return examples.padded_batch(size, padding_values=tf.constant(_PADDING, tf.int32))


def to_rows(page: Mapping[str, Any]) -> Rows:
    # TensorFlow's arrays are read-only, and numba would compile every kernel again for those.
    return Rows.untagged(
        {
            name: Column.from_matrix(matrix.copy(), np.count_nonzero(matrix != _PADDING, axis=1))
            for name, matrix in page.items()
        }
    )
