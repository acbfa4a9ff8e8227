"""Decompression that reads every member or frame, and raises at anything damaged."""

import bz2
import io
import lzma
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

# Small reads keep a decompressor from running far ahead, so the file's position shows progress.
_READ_BYTES = 32 << 10


def decompress(file: BinaryIO, codec: str) -> Any:
    if codec == "gz":
        from isal import igzip

        return igzip.open(_SmallReads(file))
    if codec == "zst":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        # Corpora are often compressed with `zstd --long=31`.
        options: Any = {zstd.DecompressionParameter.window_log_max: 31}
        stream: Any = _SmallReads(file)
        return zstd.open(stream, options=options)
    return io.BufferedReader(
        _Members(file, lzma.LZMADecompressor if codec == "xz" else bz2.BZ2Decompressor)
    )


class _SmallReads(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        return self._file.read(min(most, _READ_BYTES))


class _Members(_SmallReads):
    """`lzma.open` and `bz2.open` take padding, or a damaged later member, for the file's end."""

    def __init__(self, file: BinaryIO, new_member: Callable[[], Any]) -> None:
        super().__init__(file)
        self._new_member, self._member = new_member, new_member()

    def _next(self, most: int) -> bytes:
        while True:
            packed = b""
            if self._member.eof:
                packed = self._member.unused_data.lstrip(b"\0")
                while not packed:
                    if not (packed := self._file.read(_READ_BYTES)):
                        return b""
                    packed = packed.lstrip(b"\0")
                self._member = self._new_member()
            elif self._member.needs_input and not (packed := self._file.read(_READ_BYTES)):
                raise EOFError("the file ends inside a member")
            if data := self._member.decompress(packed, most):
                return data
