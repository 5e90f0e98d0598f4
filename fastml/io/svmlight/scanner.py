"""The kernel that turns svmlight lines, `label,label qid:7 index:value index:value # comment`, into arrays."""

from typing import NamedTuple

from numpy import int64, uint8, uint64

from fastml.core.checks import MAX_COLUMNS
from fastml.io.svmlight.float_parsing import MAX_DIGITS, PADDING, read_decimal, read_digits
from fastml.runtime.arrays import Array
from fastml.runtime.bits import ONE
from fastml.runtime.jit import inlined, kernel
from fastml.runtime.simd import load_uint64

_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _COMMA, _MINUS, _COLON = b"\t\n\r #,-:"
_QID = uint64(int.from_bytes(b"qid:", "little"))
_VALUE_ONE = uint64(int.from_bytes(b":1 ", "little"))  # A fast path for by far the commonest value.


class ScannedRows(NamedTuple):
    """The output buffers of `scan`. `label_offsets` and `indptr` must already start with 0."""

    row_starts: Array  # Where each row starts in the text.
    label_offsets: Array
    labels: Array
    query_ids: Array  # Empty if the rows must have none.
    indptr: Array
    indices: Array
    data: Array


@kernel
def scan(text: Array, out: ScannedRows) -> tuple[uint64, uint64, bool]:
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
