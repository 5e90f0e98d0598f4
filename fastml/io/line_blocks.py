"""The block reader under every text format: a file or a pipe as blocks of whole UTF-8 lines, with line numbers."""

import codecs
import os
import re
import stat
import weakref
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.errors import DataFileError, warn
from fastml.core.lazy import lazy
from fastml.io.arrow_arrays import strings_at
from fastml.io.byte_scans import count_bytes
from fastml.io.extensions import compression_of, suffix_of
from fastml.io.file_versions import FileVersion, UnchangedFile, changed_error
from fastml.runtime.files import StrPath, regular_file_behind
from fastml.runtime.spill import SpillFile

MAX_ROW_BYTES = 2**26
BLOCK_BYTES = 2**21
BOM = "\ufeff"
_HEAD_BYTES = 2**18
_UTF16_START = re.compile(rb"\xff\xfe|\xfe\xff|.?\x00", re.DOTALL)  # ASCII text in UTF-16 is valid UTF-8 too.


class LineBlock(NamedTuple):
    """Lines that each end in a line feed, and the number of the first."""

    data: bytes
    line: int

    def line_at(self, offset: int) -> int:
        return self.line + count_lines(self.data, offset)

    def after(self, offset: int) -> "LineBlock":
        return LineBlock(self.data[offset:], self.line_at(offset))


def count_lines(data: bytes, stop: int | None = None) -> int:
    """The number of line feeds in `data[:stop]`."""
    return count_bytes(np.frombuffer(data, np.uint8)[:stop], ord("\n"))


class Source:
    """Encoded text with a name for messages. `blocks` reads the bytes that `_raw_chunks` supplies."""

    first_line = 1

    def __init__(self, name: str, encoding: str) -> None:
        try:
            self._code_unit = len("aa".encode(encoding)) - len("a".encode(encoding))
        except (LookupError, ValueError):
            raise DataFileError(f'{encoding!r} is not a text encoding. Try `encoding="cp1252"` or utf-16.') from None
        self.name, self.encoding = name, encoding

    def blocks(self, size: int = BLOCK_BYTES, *, padding: int = 0, validate: bool = True) -> Iterator[LineBlock]:
        """The text without its byte order mark, about `size` bytes at a time.

        Each block is followed by `padding` zero bytes. A parser that rejects all but ASCII need not `validate` UTF-8.
        """
        line, partial_line, zeros = self.first_line, bytearray(), bytes(padding)
        try:
            for chunk in self._utf8_chunks(size):
                if end := chunk.rfind(b"\n") + 1:
                    data = b"".join([partial_line, memoryview(chunk)[:end], zeros])
                    yield self._block(data, line, validate)
                    line, partial_line = line + count_lines(data), bytearray()
                partial_line += chunk[end:]
                if len(partial_line) > MAX_ROW_BYTES:
                    raise self.error(f"The row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB.", line)
        except UnicodeError:
            raise self._encoding_error(f"line {line} or later") from None
        except OSError as error:
            problem = f"The file is cut short or damaged ({error}). Fetch or compress it again."
            raise self.error(problem, f"line {line} or later") from None
        if partial_line:
            yield self._block(b"".join([partial_line, b"\n", zeros]), line, validate)

    def error(self, problem: str, place: int | str | None = None) -> DataFileError:
        """An error located at a line number, at a place such as "row 7", or in the file as a whole."""
        return DataFileError(self._message(problem, place))

    def warn(self, text: str, line: int | None = None) -> None:
        warn(UserWarning, self._message(text, line))

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        raise NotImplementedError

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        chunks = self._raw_chunks(size * self._code_unit)  # A block of UTF-16 holds as much text as one of UTF-8.
        if codecs.lookup(self.encoding).name == "utf-8":
            return chunks
        return map(str.encode, codecs.iterdecode(chunks, self.encoding))

    def _block(self, data: bytes, line: int, validate: bool) -> LineBlock:
        block = LineBlock(self._without_bom(data, 1) if line == 1 else data, line)
        try:  # Arrow validates ten times faster than Python decodes, but does not say where the first bad byte is.
            strings_at(np.array([0, len(data)], np.int64), data).validate(full=validate)
        except pa.ArrowInvalid:
            try:
                block.data.decode()
            except UnicodeDecodeError as error:
                raise self._encoding_error(block.line_at(error.start)) from None
        return block

    def _without_bom(self, start: bytes, line: int | None) -> bytes:
        if _UTF16_START.match(start):
            raise self._encoding_error(line)
        return start.removeprefix(codecs.BOM_UTF8)

    def _encoding_error(self, place: int | str | None) -> DataFileError:
        remedy = "Name the file's encoding with `encoding`, such as cp1252 or utf-16."
        return self.error(f"The bytes are not {self.encoding} text. {remedy}", place)

    def _message(self, text: str, place: int | str | None) -> str:
        place = f"line {place}" if isinstance(place, int) else place
        return f"{self.name}, {place}: {text}" if place else f"{self.name}: {text}"


class Pipe(Source):
    """A stream whose lines are yielded as soon as they arrive."""

    def __init__(self, stream: BufferedIOBase, name: str, encoding: str) -> None:
        super().__init__(name, encoding)
        self._stream = stream

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        status = regular_file_behind(self._stream)  # As after `< file`.
        while True:
            chunk = self._stream.read1(size)  # `read` would wait for all `size` bytes.
            if status:
                FileVersion.of(status).check(self.name, self._stream.fileno())
            if not chunk:
                return
            yield chunk


class Document(Source):
    """A small file that is read whole, as one text."""

    def text(self, version: FileVersion) -> str:
        if version.size > MAX_ROW_BYTES:
            raise self.error(f"The text is longer than the limit of {MAX_ROW_BYTES >> 20} MiB.")
        try:
            with open(self.name, "rb", 0) as file:  # noqa: PTH123  Building a Path takes longer than the reading.
                if len(content := file.read(version.size + 1)) != version.size:  # Usually one system call will do.
                    content += file.read()
                version.check(self.name, file.fileno())
        except FileNotFoundError:
            raise changed_error(self.name) from None
        try:
            return self._without_bom(content.decode(self.encoding).encode(), None).decode()
        except UnicodeError:
            raise self._encoding_error(None) from None


class File(Source):
    """A plain or compressed file, which gives the same bytes in each pass or raises. A pipe is first copied to disk."""

    # Only a partition of a file overrides these.
    may_quote = True
    row_groups: range | None = None

    def __init__(self, path: StrPath, encoding: str) -> None:
        super().__init__(str(path), encoding)
        self._path, self.compression, self.suffix = Path(path), compression_of(path), suffix_of(path)
        self.version = FileVersion.of(status := self._path.stat())
        self._copy = None if stat.S_ISREG(status.st_mode) else self._copy_to_disk()

    def open(self) -> BinaryIO:
        """The bytes as they are stored, still compressed."""
        return UnchangedFile(self._path, self.name, self.version) if self._copy is None else self._copy.reader()

    @lazy
    def head(self) -> LineBlock:
        """The first few hundred kilobytes, for detecting the format."""
        return LineBlock(b"".join(block.data for block in islice(self.blocks(_HEAD_BYTES), 2)), 1)

    def blocks_after(self, offset: int) -> Iterator[LineBlock]:
        """`blocks`, starting at `offset` in the UTF-8 text."""
        for block in self.blocks():
            if offset < len(block.data):
                yield block.after(offset) if offset > 0 else block
            offset -= len(block.data)

    def _copy_to_disk(self) -> SpillFile:
        weakref.finalize(self, (spill := SpillFile()).close)
        with self._path.open("rb") as pipe:
            while chunk := pipe.read(BLOCK_BYTES):
                spill.keep(np.frombuffer(chunk, np.uint8))
        return spill

    def _raw_chunks(self, size: int) -> Iterator[bytes]:
        with self.open() as stored:
            stream = pa.input_stream(stored, self.compression) if self.compression else stored  # Arrow adds a copy.
            yield from iter(lambda: stream.read(size), b"")

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        """Also converts the bare carriage returns that end lines on the classic Mac."""
        rest = super()._utf8_chunks(size)
        first = next(rest, b"")
        chunks, start = chain([first], rest), first[:_HEAD_BYTES].removesuffix(b"\r")
        if self.first_line == 1 and b"\r" in start and b"\n" not in start:
            return (chunk.replace(b"\r", b"\n") for chunk in chunks)
        return chunks


def stat_input(path: StrPath) -> os.stat_result:
    """`Path.stat`, with a helpful error if "-" was meant as standard input."""
    if str(path) == "-" and not Path(path).exists():
        raise DataFileError("-: Standard input is not read under this name here. Write /dev/stdin instead.")
    return Path(path).stat()
