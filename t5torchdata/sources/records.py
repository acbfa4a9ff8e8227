"""One record to one document, and what happens to records that are not documents."""

import json
import logging
from collections.abc import Callable, Iterable
from typing import Any

import orjson

from t5torchdata.errors import DataError, one_of

logger = logging.getLogger(__name__)
MAX_DOCUMENT_BYTES = 256 << 20
TOO_LONG = (
    f"it is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one document. Split it, or check "
    "that the file has line breaks."
)
BOM = "\ufeff"
_PLACES_LOGGED = 5


def parse_text(line: bytes) -> str:
    try:
        # Files that were joined with `cat` have a BOM at the start of later lines too.
        return line.decode().removeprefix(BOM)
    except UnicodeDecodeError as error:
        raise DataError(
            f"byte 0x{line[error.start]:02X} at column {error.start + 1} is not UTF-8. If the file "
            "is in another encoding, such as Latin-1, convert it to UTF-8."
        ) from None


def parse_json(line: bytes, field: str) -> str:
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        # orjson refuses what crawls are full of: NaN, and halves of surrogate pairs.
        text = parse_text(line)
        if not text.strip():
            return ""
        record = _lenient_json(text)
    if not isinstance(record, dict):
        raise DataError(f"it is a JSON {type(record).__name__}, not an object with {field!r}.")
    if field not in record:
        raise DataError(missing_field(field, record))
    return as_document(record[field])


def _lenient_json(text: str) -> Any:
    try:
        return json.loads(text, strict=False, parse_int=float)
    except RecursionError:
        raise DataError("its JSON is nested too deeply.") from None
    except json.JSONDecodeError as error:
        is_csv = not text.lstrip().startswith(("{", "[")) and any(c in text for c in ",;\t")
        raise DataError(
            f"malformed JSON ({error.msg}: column {error.colno}) in {text[:60]!r}. Each line "
            f"must be one JSON object{', and this looks like CSV or plain text' * is_csv}."
        ) from None


def missing_field(field: str, present: Iterable[str]) -> str:
    names = ", ".join(repr(name[:40]) for name in list(present)[:20]) or "none"
    return f"there is no field {field!r}. The fields are: {names}. Set text_field to the right one."


def as_document(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        value = parse_text(value)
    if not isinstance(value, str):
        kind = "number" if type(value) in (int, float) else type(value).__name__
        raise DataError(f"its text is a {kind}, not a string.")
    if len(value) > MAX_DOCUMENT_BYTES:
        raise DataError(TOO_LONG)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:  # Each lone surrogate becomes U+FFFD.
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


class BadRecords:
    """Applies `on_error` to the bad records that one reader meets."""

    def __init__(self, on_error: str) -> None:
        self._skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
        self.count = self._reported = 0

    def __call__(self, place: Callable[[], str], cause: str) -> None:
        if not self._skip:
            raise DataError(
                f'{place()}: {cause} To leave such records out, set on_error to "skip".'
            )
        self.count += 1
        if self.count <= _PLACES_LOGGED:
            logger.warning("Skipped %s: %s", place(), cause)
        elif self.count >= max(100, 10 * self._reported):
            self.report()

    def report(self) -> None:
        if self.count > self._reported:
            logger.warning("Skipped %d bad record%s so far.", self.count, "s" * (self.count > 1))
            self._reported = self.count
