"""Parsing svmlight lines, `label,label qid:7 index:value index:value # comment`, into validated CSR arrays."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint8, uint64
from numpy.typing import DTypeLike

from fastml.core.checks import MAX_COLUMNS
from fastml.core.errors import DataFileError
from fastml.io.byte_scans import count_bytes
from fastml.io.line_blocks import LineBlock, Source
from fastml.io.svmlight.float_parsing import MAX_DIGITS, PADDING, read_decimal, read_digits
from fastml.runtime.arrays import Array
from fastml.runtime.jit import ONE, inlined, kernel
from fastml.runtime.simd import load_uint64

_ROW = re.compile(rb"[^#\r\n]*")
_WORD = re.compile(rb"[^ \t#\r\n]*")
_LABELS = re.compile(rb"[^ \t#\r\n:]++(?!:)|")
_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _COMMA, _MINUS, _COLON = b"\t\n\r #,-:"
_QID = uint64(int.from_bytes(b"qid:", "little"))
_VALUE_ONE = uint64(int.from_bytes(b":1 ", "little"))  # A fast path for by far the commonest value.


class SparseBatch(NamedTuple):
    """Rows of an svmlight file. The caller may modify the arrays. A batch keeps its text alive, for error messages."""

    indptr: Array  # uint64
    indices: Array  # uint32, as written, and strictly increasing within a row.
    data: Array
    labels: Array  # float64, row after row, as written: a set may be unsorted or repeat a label.
    label_offsets: Array | None  # uint64. None if every row has exactly one label.
    query_ids: Array | None  # int64
    source: Source
    block: LineBlock
    row_starts: Array  # Where each row starts in the block.

    @property
    def n_rows(self) -> int:
        return len(self.row_starts)

    def spelling(self, position: int) -> str:
        """The label at `position` of `labels`, as the file spells it."""
        if self.label_offsets is None:
            return self._label_words(position)[0].decode()
        row = _rows_of(self.label_offsets, position)
        return self._label_words(row)[position - int(self.label_offsets[row])].decode()

    def label_cells(self) -> list[str]:
        """Each row's labels, as the file spells them."""
        sizes = [1] * self.n_rows if self.label_offsets is None else np.diff(self.label_offsets).tolist()
        return [b",".join(self._label_words(row)).decode() if size else "" for row, size in enumerate(sizes)]

    def error(self, problem: str, row: int) -> DataFileError:
        """An error that names the file and the line of `row`."""
        return self.source.error(problem, self.block.line_at(int(self.row_starts[row])))

    def entry_error(self, problem: str, position: int) -> DataFileError:
        """An error that names the file and the line of the entry at `position` of `indices`."""
        return self.error(problem, _rows_of(self.indptr, position))

    def label_error(self, problem: str, position: int) -> DataFileError:
        """An error that names the file, the line and the label at `position` of `labels`."""
        row = position if self.label_offsets is None else _rows_of(self.label_offsets, position)
        return self.error(f"The label {self.spelling(position):.40} {problem}", row)

    def _label_words(self, row: int) -> list[bytes]:
        return _matched(_LABELS, self.block.data, self.row_starts[row]).split(b",")

    def _value_words(self, row: int) -> list[bytes]:
        return re.findall(rb"\d:(\S+)", _matched(_ROW, self.block.data, self.row_starts[row]))


def parse(source: Source, block: LineBlock, has_query_ids: bool, dtype: DTypeLike) -> SparseBatch:
    """The rows of a block whose lines are followed by `PADDING` more bytes."""
    text = np.frombuffer(block.data, np.uint8)
    n_lines, n_commas, n_colons = (count_bytes(text, byte) for byte in b"\n,:")
    out = _ScannedRows(
        row_starts=np.empty(n_lines, uint64),
        label_offsets=np.zeros(n_lines + 1, uint64),
        labels=np.empty(n_lines + n_commas),
        query_ids=np.empty(n_lines * has_query_ids, np.int64),
        indptr=np.zeros(n_lines + 1, uint64),
        indices=np.empty(n_colons, np.uint32),
        data=np.empty(n_colons, dtype),
    )
    n_rows, stop, is_sorted = _scan(text, out)
    if stop < len(text) - PADDING:
        raise source.error(_diagnosis(block.data, int(stop), has_query_ids), block.line_at(int(stop)))
    indptr, label_offsets = out.indptr[: n_rows + 1], out.label_offsets[: n_rows + 1]
    batch = SparseBatch(
        indptr,
        out.indices[: indptr[-1]],
        out.data[: indptr[-1]],
        out.labels[: label_offsets[-1]],
        None if (np.diff(label_offsets) == 1).all() else label_offsets,
        out.query_ids[:n_rows] if has_query_ids else None,
        source,
        block,
        out.row_starts[:n_rows],
    )
    with np.errstate(over="ignore"):  # Overflow is reported below, with its line.
        _parse_deferred(batch, batch.labels, label_offsets, batch._label_words)
        _check_exact_labels(batch, label_offsets)
        _parse_deferred(batch, batch.data, indptr, batch._value_words)
        return batch if is_sorted else _sorted_and_summed(batch)


def _parse_deferred(batch: SparseBatch, numbers: Array, offsets: Array, words_of: Callable[[int], list[bytes]]) -> None:
    """Parse the numbers that the kernel left as NaN, and reject those that overflow."""
    positions, last_row = np.flatnonzero(~np.isfinite(numbers)), None
    for position, row in zip(positions.tolist(), _rows_of(offsets, positions).tolist(), strict=True):
        if row != last_row:
            words, first, last_row = words_of(row), int(offsets[row]), row
        numbers[position] = float(word := words[position - first])
        if np.isinf(numbers[position]):
            raise batch.error(f"The number {_quoted(word)} is too large for {numbers.dtype}. Scale it down.", row)


def _check_exact_labels(batch: SparseBatch, offsets: Array) -> None:
    """From 2 ** 53 on, float64 skips integers, so two classes could merge."""
    for row in dict.fromkeys(_rows_of(offsets, np.flatnonzero(np.abs(batch.labels) >= 2**53)).tolist()):
        for word in batch._label_words(row):
            if word.lstrip(b"+-").isdigit() and Decimal(word.decode()) != Decimal(float(word)):
                problem = f"The label {_quoted(word)} has too many digits for float64."
                raise batch.error(f"{problem} Renumber the labels or, if it may be rounded, end it with .0.", row)


def _sorted_and_summed(batch: SparseBatch) -> SparseBatch:
    rows = np.repeat(np.arange(batch.n_rows, dtype=uint64), np.diff(batch.indptr).astype(np.intp))
    keys = rows << uint64(32) | batch.indices
    order = np.argsort(keys, kind="stable")
    keys, batch = keys[order], batch._replace(indices=batch.indices[order], data=batch.data[order])
    if not (is_repeat := keys[1:] == keys[:-1]).any():
        return batch
    firsts = np.flatnonzero(np.concatenate([[True], ~is_repeat]))
    indptr = np.searchsorted(firsts, batch.indptr.astype(np.intp)).astype(uint64)
    batch = batch._replace(indptr=indptr, indices=batch.indices[firsts], data=np.add.reduceat(batch.data, firsts))
    if not np.isfinite(batch.data[position := int(np.argmax(np.abs(batch.data)))]):
        problem = f"The sum at the repeated index {batch.indices[position]} is too large for {batch.data.dtype}."
        raise batch.entry_error(f"{problem} Scale it down.", position)
    return batch


def _diagnosis(text: bytes, stop: int, has_query_ids: bool) -> str:
    """Why the kernel stopped at `stop`, and the remedy."""
    if re.compile(rb"\r++(?!\n)").match(text, stop):
        return "A carriage return stands inside the line. End every line with a line feed."
    before = re.split(rb"[ \t]+", text[text.rfind(b"\n", 0, stop) + 1 : stop].lstrip(b" \t"))
    word = before.pop() + (unread := _matched(_WORD, text, stop))
    index, colon, _ = word.partition(b":")
    if not before and not colon and (unread or word.endswith(b",")):
        return f"The label {_quoted(word)} is not a finite number. Write numbers, such as 1, -0.5 or the set 2,7."
    may_be_query_id = not before or (len(before) == 1 and b":" not in before[0])
    if may_be_query_id and has_query_ids != (index == b"qid"):
        this, first = ("no", "one") if has_query_ids else ("a", "none")
        return f"This row has {this} qid after its label, but the first row has {first}. Give every row one, or none."
    if index == b"qid":
        return f"{_quoted(word)} is not a query id. Write one for each row, after the label, as a 64-bit whole number."
    if not colon or not index.isdigit():
        return f"{_quoted(word)} is not a feature. Write index:value, such as 7:0.5, with a whole index of 0 or more."
    if len(index) > MAX_DIGITS or int(index) >= MAX_COLUMNS:
        return f"The index {_quoted(index)} is past the limit of {MAX_COLUMNS - 1}. Renumber or hash the features."
    return f"The value in {_quoted(word)} is not a finite number. Write one such as 0.5 or 2e-3, or leave it out."


def _rows_of(offsets: Array, positions: Any) -> Any:
    return np.searchsorted(offsets, np.asarray(positions, uint64), "right") - 1


def _matched(pattern: re.Pattern[bytes], text: bytes, start: int) -> bytes:
    return next(pattern.finditer(text, start))[0]


def _quoted(word: bytes) -> str:
    return repr(word[:40].decode(errors="replace") + "..." * (len(word) > 40))


class _ScannedRows(NamedTuple):
    """The output buffers of `_scan`. `label_offsets` and `indptr` must already start with 0."""

    row_starts: Array  # Where each row starts in the text.
    label_offsets: Array
    labels: Array
    query_ids: Array  # Empty if the rows must have none.
    indptr: Array
    indices: Array
    data: Array


@kernel
def _scan(text: Array, out: _ScannedRows) -> tuple[uint64, uint64, bool]:
    """Scan padded lines up to the first syntax error. A number that is deferred to Python is stored as NaN.

    Returns the number of complete rows, the offset reached, and whether each row's indices are strictly increasing.
    """
    p = n_rows = n_labels = n_entries = uint64(0)
    is_sorted = True
    while p < uint64(len(text) - PADDING):
        p = _after_blanks(text, p)
        if not _ends_word(text[p]):
            out.row_starts[n_rows] = end = p
            while not _ends_word(text[end]) and text[end] != _COLON:
                end += ONE
            while text[end] != _COLON:
                out.labels[n_labels], stop = read_decimal(text, p)
                if stop == p or (stop != end and text[stop] != _COMMA):
                    return n_rows, p, False
                n_labels, p = n_labels + ONE, stop + ONE
                if stop == end:
                    p = _after_blanks(text, end)
                    break
            if len(out.query_ids):
                out.query_ids[n_rows], stop = _read_query_id(text, p)
                if stop == p:
                    return n_rows, p, False
                p = _after_blanks(text, stop)
            min_index = uint64(0)
            while True:
                index, colon = read_digits(text, p, uint64(0))
                if colon - p - ONE >= uint64(MAX_DIGITS) or index >= uint64(MAX_COLUMNS):
                    if (text[p] != _SPACE) & (text[p] != _TAB):
                        break
                    p += ONE
                    continue
                value, stop = 1.0, colon + uint64(2)
                if load_uint64(text, colon) & uint64(0xFFFFFF) != _VALUE_ONE:
                    if text[colon] != _COLON:
                        break
                    value, stop = read_decimal(text, colon + ONE)
                    if stop == colon + ONE:
                        break
                    if text[stop] != _SPACE:
                        if not _ends_word(text[stop]):
                            break
                        stop -= ONE  # Only a space may be skipped without another look.
                out.indices[n_entries], out.data[n_entries] = index, value
                is_sorted &= bool(index >= min_index)
                n_entries, min_index, p = n_entries + ONE, index + ONE, stop + ONE
            if not _ends_word(text[p]):
                return n_rows, p, False
            n_rows += ONE
            out.label_offsets[n_rows], out.indptr[n_rows] = n_labels, n_entries
        while text[p] != _LINE_FEED and text[p] != _RETURN:
            p += ONE
        while text[p] == _RETURN:
            p += ONE
        if text[p] != _LINE_FEED:
            return n_rows, p - ONE, False
        p += ONE
    return n_rows, p, is_sorted


@inlined
def _ends_word(byte: uint8) -> bool:
    return (byte == _SPACE) | (byte == _LINE_FEED) | (byte == _TAB) | (byte == _RETURN) | (byte == _HASH)


@inlined
def _after_blanks(text: Array, p: uint64) -> uint64:
    while (text[p] == _SPACE) | (text[p] == _TAB):
        p += ONE
    return p


@inlined
def _read_query_id(text: Array, start: uint64) -> tuple[int64, uint64]:
    """The query id at `start`, and where it ends: at `start`, if there is none."""
    if load_uint64(text, start) & uint64(0xFFFFFFFF) != _QID:
        return int64(0), start
    sign = uint64(text[start + uint64(4)] == _MINUS)
    first = start + uint64(4) + sign
    size, stop = read_digits(text, first, uint64(0))
    is_valid = (stop - first - ONE < uint64(MAX_DIGITS)) & (size < uint64(2**63) + sign) & _ends_word(text[stop])
    return int64(uint64(0) - size if sign else size), stop if is_valid else start
