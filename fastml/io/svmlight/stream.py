"""Detecting an svmlight file, and streaming its rows in batches that are parsed on threads."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.errors import DataFileError
from fastml.io.extensions import SVMLIGHT, TABLES, suffix_of
from fastml.io.line_blocks import File, LineBlock, Source, StandardInput
from fastml.io.svmlight.float_parsing import PADDING
from fastml.io.svmlight.parser import SparseBatch, parse
from fastml.runtime.files import StrPath
from fastml.runtime.threads import parallel_stream

T = TypeVar("T")

_BLOCK_BYTES = 2**20
_SAMPLE_BYTES = 2**16
_BLANKS_AND_COMMENTS = re.compile(rb"(?:[ \t]*+(?:#[^\r\n]*+)?\r*+\n)*+")
_SIZE_HEADER = re.compile(rb"[ \t]*+(\d{1,18})[ \t]++\d++[ \t]++\d++[ \t]*+\r*+\n")
_HAS_QUERY_ID = re.compile(rb"[^#\n]*?qid:")
_LOOSE_FEATURE = re.compile(rb"(\d+|qid):([^:,;|]+|-?\d+,\d+)")
_LOOSE_LABELS = re.compile(rb"[-+.,\deE]+")


def is_table_or_folder(path: StrPath) -> bool:
    """Whether the path is a folder, or has the extension of a table format."""
    return Path(path).is_dir() or suffix_of(path) in TABLES


def is_svmlight(path: StrPath) -> bool:
    """Whether the extension says so, or most words of the first lines are features. Opens no named pipe."""
    if is_table_or_folder(path):
        return False
    if (suffix := suffix_of(path)) in SVMLIGHT or not (isinstance(path, StandardInput) or Path(path).is_file()):
        return suffix in SVMLIGHT
    return _has_features(_first_rows(path))


def holds_svmlight(path: StrPath) -> bool:
    """Whether a file starts with svmlight rows, whatever its name. They may be nothing but a label each."""
    rows = _first_rows(path)
    is_bare = all(len(row) == 1 and _LOOSE_LABELS.fullmatch(row[0]) for row in rows)
    return _has_features(rows) or (bool(rows) and is_bare and suffix_of(path) not in TABLES)


def _first_rows(path: StrPath) -> list[list[bytes]]:
    try:
        block, _, _ = _from_first_row(File(path, "utf-8"), _SAMPLE_BYTES)
    except DataFileError:  # A reader will report it.
        return []
    return [line.partition(b"#")[0].split() for line in block.data[:-PADDING][:_SAMPLE_BYTES].splitlines()[:100]]


def _has_features(rows: list[list[bytes]]) -> bool:
    words = [word for row in rows for word in (row[1:] if row and _LOOSE_LABELS.fullmatch(row[0]) else row)]
    n_features = sum(bool(_LOOSE_FEATURE.fullmatch(word)) for word in words)
    return 2 * n_features > len(words) and not any(word.startswith(b"__label__") for word in words)


def svmlight_batches(
    source: Source, n_threads: int, transform: Callable[[SparseBatch], T], dtype: DTypeLike = np.float32
) -> Iterator[T]:
    """Yield `transform(batch)` for each non-empty batch, in order. It runs on the thread that parsed the batch."""
    # Freeing this raises glibc's mmap threshold, so blocks reuse memory. Fresh pages would cost a third of the time.
    np.empty(16 * _BLOCK_BYTES, np.uint8)
    first, rest, n_declared = _from_first_row(source, _BLOCK_BYTES)
    has_query_ids = bool(_HAS_QUERY_ID.match(first.data))

    def parse_block(block: LineBlock) -> tuple[int, list[T]]:
        batch = parse(source, block, has_query_ids, dtype)
        return batch.n_rows, [transform(batch)] if batch.n_rows else []

    n_rows = 0
    for n_new, results in parallel_stream(parse_block, chain([first], rest), n_threads):
        n_rows += n_new
        yield from results
    if n_declared is not None and n_declared != n_rows:
        problem = f"The first line promises {n_declared:,} rows, but there are {n_rows:,}."
        if n_rows < n_declared:
            raise source.error(f"{problem} If the file is cut short, fetch it again. If not, delete that line.", 1)
        source.warn(problem, 1)


def _from_first_row(source: Source, size: int) -> tuple[LineBlock, Iterator[LineBlock], int | None]:
    """The block that starts at the first row, the others, and the row count of a "rows features labels" header."""
    # The parser rejects all but ASCII, except in comments, which may be in any encoding.
    blocks, n_declared = source.blocks(size, padding=PADDING, validate=False), None
    for block in blocks:
        start = next(_BLANKS_AND_COMMENTS.finditer(block.data)).end()
        if n_declared is None and (counts := _SIZE_HEADER.match(block.data, start)):
            n_declared, start = int(counts[1]), next(_BLANKS_AND_COMMENTS.finditer(block.data, counts.end())).end()
        if start < len(block.data) - PADDING:
            return block.after(start), blocks, n_declared
    return LineBlock(bytes(PADDING), 1), blocks, n_declared
