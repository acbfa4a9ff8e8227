"""Loads TensorFlow, seqio and t5 quietly, and off the GPU."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator

from t5torchdata.tf import require_tensorflow

__all__ = ["context", "op_def_registry", "seqio", "short_cause", "t5_preprocessors", "tf"]

# TensorFlow logs these at error level although nothing is wrong, so no log level removes only them.
_CHATTER = re.compile(
    r"^(WARNING: All log messages before absl::InitializeLog.*\n"
    r"|I\d{4} .*\n(To enable the following instructions.*\n)?"
    r"|.*Unable to register cu\w+ factory.*\n"
    r"|.*failed call to cuInit.*\n(=== Source Location Trace.*\n(\S+:\d+\n)*\n*)?)",
    re.MULTILINE,
)


@contextlib.contextmanager
def _without_chatter() -> Iterator[None]:
    sys.stderr.flush()
    with tempfile.TemporaryFile() as captured, open(os.dup(2), "wb") as stderr:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
            captured.seek(0)
            stderr.write(_CHATTER.sub("", captured.read().decode(errors="replace")).encode())


require_tensorflow("This feature", 'Pretraining works without them, with engine="native".')
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
with _without_chatter():
    import tensorflow as tf

    # This fails if the program has already run TensorFlow, and then its choice of devices stands.
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")

    import seqio
    from t5.data import preprocessors as t5_preprocessors
    from tensorflow.python.eager import context
    from tensorflow.python.framework import op_def_registry


def short_cause(error: BaseException) -> str:
    """The line that matters in one of TensorFlow's long messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    raised = [line for line in lines if re.search(r"\w(Error|Exception): ", line)]
    said = [line for line in lines if not line.startswith(("[[", "File ", "Detected at"))]
    cause = (raised or said[-1:] or [type(error).__name__])[0]
    cause = re.sub(r"; NodeDef: .*", "", cause)
    cause = re.sub(r"^.*(\}\}|\w(?<!Key)(Error|Exception):|Iterator::\S+) ", "", cause)
    cause = f"KeyError: {cause}" if isinstance(error, KeyError) and not raised else cause
    return cause[:400].rstrip(".") + "."
