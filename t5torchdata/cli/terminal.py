"""Printing users' text, so that it can act neither as markup nor as terminal escapes."""

import logging
import re

from rich.console import Console
from rich.text import Text

# Control characters, line separators, direction overrides, and undecodable bytes of file names.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object, style: str = "", multiline: bool = False) -> Text:
    escaped = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))
    return Text(escaped if multiline else escaped.replace("\n", "\\n"), style)


def show(*parts: Text, stderr: bool = False) -> None:
    Console(stderr=stderr, soft_wrap=True).print(Text.assemble(*parts))


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(safe(record.getMessage(), "yellow"), stderr=True)
