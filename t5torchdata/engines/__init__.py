"""Windows of tokens to examples: the one stage that exists twice."""

from typing import Protocol

from t5torchdata.rows import Rows


class Engine(Protocol):
    page_bytes: int  # How much text it should get at once.
    needs_tensorflow: bool

    def __call__(self, windows: Rows, key: int) -> Rows:
        """Examples from the "targets" column of `windows`, with noise that `key` determines."""
