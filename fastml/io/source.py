"""A file or a pipe as blocks of whole lines of valid UTF-8, and errors that say where in it they arose."""

import codecs
import os
import weakref
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.errors import DataFileError, warn
from fastml.core.files import StrPath
from fastml.core.lazy import lazy
from fastml.core.spill import Spill
from fastml.io.endings import compression_of, suffix_of
from fastml.io.strings import strings_at

MAX_ROW_BYTES = 2**26
BLOCK_BYTES = 2**21
_HEAD_BYTES = 2**18


class Block(NamedTuple):
    """Lines that each end in a line feed, and the number of the first."""

    data: bytes
    line: int

    def line_at(self, offset: int) -> int:
        return self.line + int(np.count_nonzero(np.frombuffer(self.data, np.uint8)[:offset] == ord("\n")))

    def after(self, offset: int) -> "Block":
        return Block(self.data[offset:], self.line_at(offset))

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.data.decode().split("\n")[:-1], self.line)


class Source:
    """Something to read, with a name for messages."""

    first_line = 1

    def __init__(self, name: str, encoding: str) -> None:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise DataFileError(f"{encoding!r} is not a text encoding. Try --encoding cp1252 or utf-16.") from None
        self.name, self.encoding = name, encoding

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[Block]:
        """The content, about `size` bytes at a time, without its byte order mark."""
        line, unfinished = self.first_line, bytearray()
        try:
            for chunk in self._utf8_chunks(size):
                if end := chunk.rfind(b"\n") + 1:
                    yield (block := self._checked(b"".join([unfinished, memoryview(chunk)[:end]]), line))
                    line, unfinished = block.line_at(len(block.data)), bytearray()
                unfinished += chunk[end:]
                self.check_length(unfinished, line)
        except UnicodeError:
            raise self._encoding_error(f"line {line} or later") from None
        except OSError as error:
            raise self.damage_error(error, line) from None
        if unfinished:
            yield self._checked(bytes(unfinished) + b"\n", line)

    def error(self, problem: str, place: int | str | None = None) -> DataFileError:
        """An error about the whole file, a line's number, or a place in words."""
        return DataFileError(self._message(problem, place))

    def damage_error(self, cause: OSError, line: int) -> DataFileError:
        problem = f"The file is cut short or damaged ({cause}). Fetch or compress it again."
        return self.error(problem, f"line {line} or later")

    def check_length(self, row: bytearray, line: int) -> None:
        if len(row) > MAX_ROW_BYTES:
            raise self.error(f"The row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB.", line)

    def warn(self, doubt: str, line: int | None = None) -> None:
        warn(UserWarning, self._message(doubt, line))

    def _message(self, text: str, place: int | str | None) -> str:
        place = f"line {place}" if isinstance(place, int) else place
        return f"{self.name}, {place}: {text}" if place else f"{self.name}: {text}"

    def _checked(self, data: bytes, line: int) -> Block:
        try:  # Arrow tells ten times faster than Python whether bytes are UTF-8, but not where they are not.
            strings_at(np.array([0, len(data)], np.int64), data).validate(full=True)
        except pa.ArrowInvalid:
            try:
                data.decode()
            except UnicodeDecodeError as error:
                raise self._encoding_error(Block(data, line).line_at(error.start)) from None
        if line == 1 and b"\0" in data[:2]:  # English in UTF-16 would pass for UTF-8.
            raise self._encoding_error(1)
        return Block(data.removeprefix(codecs.BOM_UTF8) if line == 1 else data, line)

    def _encoding_error(self, place: int | str | None) -> DataFileError:
        remedy = "Name the file's encoding with --encoding, such as cp1252 or utf-16."
        return self.error(f"The bytes are not {self.encoding} text. {remedy}", place)

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        raise NotImplementedError


def status_of(path: StrPath) -> os.stat_result:
    """`stat`, with a remedy for those who hope that "-" is standard input."""
    if str(path) == "-" and not Path(path).exists():
        raise DataFileError("-: Standard input is not read under this name here. Write /dev/stdin instead.")
    return Path(path).stat()


def whole_text(path: str, encoding: str) -> str:
    """A small file as one text, without its byte order mark."""
    source = Source(path, encoding)
    with open(path, "rb") as file:  # noqa: PTH123  A Path for each file takes longer than reading it.
        if os.fstat(file.fileno()).st_size > MAX_ROW_BYTES:
            raise source.error(f"The text is longer than the limit of {MAX_ROW_BYTES >> 20} MiB.")
        content = file.read()
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise source._encoding_error(None) from None
    if "\0" in text[:2]:
        raise source._encoding_error(None)
    return text.removeprefix("\ufeff")


class Pipe(Source):
    """A stream whose lines are passed on as soon as they arrive."""

    def __init__(self, stream: BufferedIOBase, name: str, encoding: str) -> None:
        super().__init__(name, encoding)
        self._stream = stream

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        # pyarrow's streams would wait until all `size` bytes have come.
        return map(str.encode, codecs.iterdecode(iter(lambda: self._stream.read1(size), b""), self.encoding))


class File(Source):
    """A file, plain or compressed, which may be read more than once."""

    # A piece of a file may know more.
    may_quote = True
    row_groups: range | None = None

    def __init__(self, path: StrPath, encoding: str) -> None:
        super().__init__(str(path), encoding)
        self._path, self.compression, self.suffix = Path(path), compression_of(path), suffix_of(path)
        self._copy = None if self._path.is_file() else self._spilled()

    def _spilled(self) -> Spill:
        """A named pipe gives its bytes only once."""
        weakref.finalize(self, (spill := Spill()).close)
        with self._path.open("rb") as pipe:
            while chunk := pipe.read(BLOCK_BYTES):
                spill.keep(np.frombuffer(chunk, np.uint8))
        return spill

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored."""
        return pa.PythonFile(self._path.open("rb") if self._copy is None else self._copy.reader(), "r")

    @lazy
    def head(self) -> Block:
        """The first few hundred kilobytes, from which to tell the format."""
        return Block(b"".join(block.data for block in islice(self.blocks(_HEAD_BYTES), 2)), 1)

    def blocks_after(self, offset: int) -> Iterator[Block]:
        for block in self.blocks():
            if offset < len(block.data):
                yield block.after(offset) if offset > 0 else block
            offset -= len(block.data)

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        with self.open() as stored:
            stream = pa.transcoding_input_stream(pa.input_stream(stored, self.compression), self.encoding, "utf-8")
            first = stream.read(size)
            chunks = chain([first], iter(lambda: stream.read(size), b""))
            start = first[:_HEAD_BYTES].removesuffix(b"\r")
            if b"\r" in start and b"\n" not in start:  # Lines end as on the classic Mac.
                yield from (chunk.replace(b"\r", b"\n") for chunk in chunks)
            else:
                yield from chunks
