"""A stream as pages of rows, each of which can be computed again from its cursor."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from t5torchdata.rows import Rows

Cursor = dict[str, Any]  # Plain data, never changed once it is handed out.


class Page(NamedTuple):
    cursor: Cursor | None  # None where the stream cannot be entered.
    rows: Rows


class PageSource(Protocol):
    @property
    def needs_tensorflow(self) -> bool: ...

    def pages(self, reader: int, readers: int, epoch: int, cursor: Cursor | None) -> Iterator[Page]:
        """One reader's stream, from the page at `cursor` or else from the start."""


class Feed:
    """Hands out the rows of pages. Its position is `offset` rows past `cursor`."""

    def __init__(
        self, pages: Iterator[Page], cursor: Cursor | None, offset: int, resumed: bool = False
    ) -> None:
        self.cursor, self.offset = cursor, offset
        self._pages = pages
        self._rows: Rows | None = None
        self._start = self._stop = 0  # Of the current page, in rows past `cursor`.
        if resumed:
            self._catch_up()

    def take(self, count: int) -> Rows | None:
        """Fewer rows at the end of the stream, and then None."""
        parts = []
        while count and (self.offset < self._stop or self._turn_page()):
            if (size := min(count, self._stop - self.offset)) > 0:
                assert self._rows is not None
                first = self.offset - self._start
                parts.append(self._rows[first : first + size])
                self.offset, count = self.offset + size, count - size
        return Rows.join(parts) if len(parts) > 1 else next(iter(parts), None)

    def _turn_page(self) -> bool:
        if (page := next(self._pages, None)) is None:
            return False
        if page.cursor is not None:
            self.cursor, self.offset, self._stop = page.cursor, self.offset - self._stop, 0
        self._rows, self._start, self._stop = page.rows, self._stop, self._stop + len(page.rows)
        return True

    def _catch_up(self) -> None:
        """Show progress if the position lies beyond the first page."""
        total = self.offset
        if not self._turn_page() or self.offset <= self._stop:
            return
        from tqdm import tqdm

        with tqdm(desc="Replaying to the saved position", total=total, unit=" examples") as bar:
            while self.offset > self._stop and self._turn_page():
                bar.update(total - max(0, self.offset - self._stop) - bar.n)
