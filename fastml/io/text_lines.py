"""Reading one text per line, with or without fastText's `__label__` words."""

import re
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np
import pyarrow as pa

from fastml.io.arrow_arrays import strings_at
from fastml.io.byte_scans import count_bytes, drop_bytes
from fastml.io.column_spec import ColumnSpec, check_no_columns, kept_columns
from fastml.io.csv.sniffer import looks_like_header
from fastml.io.line_blocks import Pipe, Source
from fastml.io.table_batch import DictColumn, TableBatch, TableSchema, row_error
from fastml.runtime.arrays import offsets_of

# The lookbehind comes second, so that the search can skip ahead to the literal prefix.
_LABEL = re.compile(rb"__label__(?<!\S__label__)\S*")
_LINE_START = re.compile(rb"\n((?:__label__\S*+[ \t]*+)*+)")
_UNDERSCORES = int.from_bytes(b"__")


class LineReader:
    schema = TableSchema()

    def __init__(self, source: Source, spec: ColumnSpec) -> None:
        self._kept, self._needs_labels = kept_columns(source, ["text"], spec), spec.needs_labels

    def batches(self, file: Source) -> Iterator[TableBatch]:
        for block in file.blocks():
            if self._needs_labels or _has_label(block.data):
                texts, labels = _split_labels(block.data)
            else:
                texts, labels = _split_lines(block.data), None
            error = row_error(file, range(block.line, block.line + len(texts)))
            yield TableBatch([texts], error, labels, kept=dict.fromkeys(self._kept, texts))


def _has_label(lines: bytes) -> bool:
    # One of the prefix's two "__" starts at an even offset, and NumPy finds that uint16 15 times faster.
    return _UNDERSCORES in np.frombuffer(lines, np.uint16, len(lines) // 2) and b"__label__" in lines


def _split_lines(lines: bytes) -> pa.Array:
    """One string per line. `lines` is valid UTF-8, and ends in a line feed."""
    text = np.frombuffer(lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines, np.uint8)
    content, offsets = np.empty_like(text), np.zeros(count_bytes(text, ord("\n")) + 1, np.int64)
    drop_bytes(text, ord("\n"), content, offsets[1:])
    return strings_at(offsets, content[: offsets[-1]])


def _split_labels(lines: bytes) -> tuple[pa.Array, DictColumn]:
    """The texts, and each one's `__label__` words as a cell."""
    # Labels nearly always start their line, and then one call separates them all from the texts.
    parts = _LINE_START.split(b"\n" + lines[:-1])
    words, texts = parts[1::2], list(map(bytes.strip, parts[2::2]))
    if _has_label(content := b"".join(texts)):
        words = [b" ".join(_LABEL.findall(start + b" " + text)) for start, text in zip(words, texts, strict=True)]
        content = b"".join(texts := [_LABEL.sub(b"", text).strip() for text in texts])
    offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
    return strings_at(offsets, content), DictColumn.of(list(map(bytes.decode, words)))


def piped_lines(stream: BufferedIOBase, spec: ColumnSpec, encoding: str) -> Iterator[TableBatch]:
    """Read standard input as plain lines, each yielded as soon as it arrives."""
    pipe = Pipe(stream, "standard input", encoding)
    check_no_columns(pipe, spec := spec._replace(needs_labels=False), "Piped lines")
    for number, batch in enumerate(LineReader(pipe, spec).batches(pipe)):
        if number == 0 and looks_like_header(batch.inputs[0][0].as_py(), spec):
            pipe.warn("This looks like a header, but each line counts as one text. Pass a table as FILE.", 1)
        yield batch
