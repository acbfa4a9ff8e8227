"""Cursors into a tf.data pipeline: its iterator's checkpoint, or else a count to replay."""

import base64
import logging
import re
import zlib
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from t5torchdata.stream.pages import Cursor
from t5torchdata.tf.runtime import op_def_registry, short_cause, tf

logger = logging.getLogger(__name__)
# tf.data's own check for hidden state refuses SentencePiece, and with it nearly every Task.
IGNORE_STATE = tf.data.experimental.ExternalStatePolicy.IGNORE
# Marked stateful, but they only read, or hold other operations that are checked in turn.
_HARMLESS = re.compile(
    "Sentencepiece|Dataset|LookupTableFind|^(Assert|Print|If|While|Case|StatefulPartitionedCall)"
)


def first(dataset: Any) -> Cursor:
    """The cursor of the start, which needs no checkpoint. It settles whether any is possible."""
    serialised = dataset._as_serialized_graph(external_state_policy=IGNORE_STATE).numpy()
    functions = tf.compat.v1.GraphDef.FromString(serialised).library.function
    for name in sorted({node.op for function in functions for node in function.node_def}):
        if getattr(op_def_registry.get(name), "is_stateful", False) and not _HARMLESS.search(name):
            culprit = "Python code, such as a generator" if "PyFunc" in name else name
            return {"page": 0, "replay_because": f"it runs {culprit}, whose state is hidden."}
    return {"page": 0}


def taken(iterator: Any, page: int) -> Cursor:
    try:
        saved = iterator.save().numpy()
    except tf.errors.OpError as error:
        return {"page": page, "replay_because": short_cause(error)}
    return {"page": page, "checkpoint": base64.b64encode(zlib.compress(saved, 1)).decode()}


def restored(dataset: Any, build: Callable[[], Any], cursor: Cursor, name: str) -> Any:
    iterator = dataset.as_numpy_iterator()
    if (reason := cursor.get("replay_because")) is None:
        if "checkpoint" not in cursor:
            return iterator
        try:
            iterator.restore(tf.constant(zlib.decompress(base64.b64decode(cursor["checkpoint"]))))
            return iterator
        except tf.errors.OpError as error:  # It was saved by another TensorFlow, say.
            # A second iterator over the same dataset would shuffle as for a second epoch.
            iterator, reason = build().as_numpy_iterator(), short_cause(error)
    logger.warning(
        "Resuming %r by replaying it from the start, since tf.data cannot checkpoint it: %s",
        *(name, reason),
    )
    for _ in tqdm(range(cursor["page"]), "Replaying", unit="page", disable=not cursor["page"]):
        next(iterator)
    return iterator
