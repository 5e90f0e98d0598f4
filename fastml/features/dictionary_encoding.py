"""Dictionary encoding of long columns with few distinct values, without a Python object for each cell.

Encoding is most of the work of fitting a categorical model. A fixed table that fits in cache makes such a fit on a
million strings over twice as fast as with Arrow's `dictionary_encode`. Callers fall back on Arrow, NumPy or a dict
where these functions return None.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastml.runtime.arrays import Array, read_only
from fastml.runtime.jit import GOLDEN_RATIO, generic, inlined, kernel
from fastml.runtime.simd import load_uint64

MIN_CELLS = 2**15  # For fewer cells, loading the kernel costs more than it saves.
MAX_DISTINCT = 2**12
_SLOT_BITS = 14
_VIEW = np.dtype([("length", np.uint32), ("inline", np.uint8, 12)])  # Arrow's view of a string of up to 12 bytes.
_IS_HASHED = uint64(2**63)  # Set in the fingerprints that can collide.


class Uint64Cells(NamedTuple):
    """Cells of 64 bits, each its own fingerprint."""

    words: Array

    def fingerprint(self, i: uint64) -> uint64:
        return self.words[i]

    def same_cell(self, i: uint64, j: uint64, key: uint64) -> bool:
        return True


class Uint128Cells(NamedTuple):
    """Cells of two uint64 words each."""

    words: Array

    def fingerprint(self, i: uint64) -> uint64:
        return self.words[i + i] * GOLDEN_RATIO + self.words[i + i + uint64(1)]

    def same_cell(self, i: uint64, j: uint64, key: uint64) -> bool:
        return self.words[i + i] == self.words[j + j]  # With equal fingerprints, the second words match too.


class ByteCells(NamedTuple):
    """Cell i is `content[offsets[i] : offsets[i + 1]]`. Under 8 bytes, it and its length are the fingerprint."""

    offsets: Array
    content: Array

    def fingerprint(self, i: uint64) -> uint64:
        start, stop = uint64(self.offsets[i]), uint64(self.offsets[i + uint64(1)])
        length = stop - start
        if length < 8:
            return _short_word(self.content, start, length) | length << uint64(56)
        key = load_uint64(self.content, stop - uint64(8)) + length
        for p in range(start, stop - uint64(8), uint64(8)):
            key = (key ^ key >> uint64(32)) * GOLDEN_RATIO + load_uint64(self.content, p)
        return key | _IS_HASHED

    def same_cell(self, i: uint64, j: uint64, key: uint64) -> bool:
        if key < _IS_HASHED:
            return True
        left, right = uint64(self.offsets[i]), uint64(self.offsets[j])
        length = uint64(self.offsets[i + uint64(1)]) - left
        if length != uint64(self.offsets[j + uint64(1)]) - right:
            return False
        last = length - uint64(8)
        differences = load_uint64(self.content, left + last) ^ load_uint64(self.content, right + last)
        for p in range(uint64(0), last, uint64(8)):
            differences |= load_uint64(self.content, left + p) ^ load_uint64(self.content, right + p)
        return differences == 0


fingerprint, same_cell = generic("fingerprint"), generic("same_cell")


@inlined
def _short_word(content: Array, start: uint64, length: uint64) -> uint64:
    if start + uint64(8) <= uint64(len(content)):
        return load_uint64(content, start) & (uint64(1) << uint64(8) * length) - uint64(1)
    word = uint64(0)
    for p in range(length):
        word |= uint64(content[start + p]) << uint64(8) * p
    return word


def factorize_array(cells: Array) -> tuple[Array, Array] | None:
    """As `factorize_bytes`, for a vector. Cells are compared by their bits, and objects by identity."""
    cells = np.ascontiguousarray(cells)
    if cells.dtype == object:  # The addresses are compared, and never dereferenced.
        addresses = np.ctypeslib.as_array((ctypes.c_size_t * len(cells)).from_address(cells.ctypes.data))
        return _factorize(Uint64Cells(read_only(addresses.astype(uint64, copy=False))), len(cells))
    if cells.itemsize in (1, 2, 4, 8):
        words = cells.view(f"u{cells.itemsize}").astype(uint64, copy=False)
        return _factorize(Uint64Cells(read_only(words)), len(cells))
    if cells.itemsize == 16:
        return _factorize(Uint128Cells(read_only(cells.view(uint64))), len(cells))
    return factorize_bytes(np.arange(len(cells) + 1) * cells.itemsize, cells.view(np.uint8))


def factorize_strings(column: Any) -> tuple[list[str], Array] | None:
    """The values of an Arrow column of strings and each row's code, which is -1 for a null.

    None for other types, for too many distinct values and for invalid data, which Arrow then reports.
    """
    width = {"string": 4, "large_string": 8, "string_view": _VIEW.itemsize}.get(str(column.type))
    if width is None:
        return None
    column.validate()
    if hasattr(column, "chunks"):
        if width == 4 and column.nbytes >= 2**31:
            return None
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    validity, index, *content = (np.frombuffer(buffer or b"", np.uint8) for buffer in column.buffers())
    start, stop = column.offset, column.offset + len(column)
    if width == _VIEW.itemsize:
        views = index[start * width : stop * width].view(_VIEW)
        if not (found := factorize_array(views)) or views["length"][found[0]].max() > _VIEW["inline"].itemsize:
            return None
        pieces = [view["inline"][: view["length"]] for view in views[found[0]]]
    else:
        offsets = index[start * width : (stop + 1) * width].view(f"i{width}")
        if not (found := factorize_bytes(offsets, content[0])):
            return None
        pieces = [content[0][offsets[row] : offsets[row + 1]] for row in found[0]]
    codes = found[1]
    if column.null_count:
        codes |= np.unpackbits(validity, count=stop, bitorder="little")[start:].view(np.int8) - 1
    try:
        return [piece.tobytes().decode() for piece in pieces], codes
    except UnicodeError:
        return None


def factorize_bytes(offsets: Array, content: Array) -> tuple[Array, Array] | None:
    """The first row of each distinct cell, and each row's code. None for too many of them, or invalid offsets."""
    if not (offsets[0] >= 0 and offsets[-1] <= len(content) and (offsets[:-1] <= offsets[1:]).all()):
        return None
    return _factorize(ByteCells(read_only(offsets), read_only(content)), len(offsets) - 1)


def _factorize(cells: Uint64Cells | Uint128Cells | ByteCells, n_rows: int) -> tuple[Array, Array] | None:
    keys, first_rows, codes = np.empty(MAX_DISTINCT, uint64), np.empty(MAX_DISTINCT, uint64), np.empty(n_rows, np.int16)
    n_distinct = _assign_codes(cells, np.full(2**_SLOT_BITS, MAX_DISTINCT, np.uint16), keys, first_rows, codes)
    return None if n_distinct > MAX_DISTINCT else (first_rows[:n_distinct].astype(np.intp), codes)


@kernel
def _assign_codes(cells: Any, slots: Array, keys: Array, first_rows: Array, codes: Array) -> int:
    """A hash table with linear probing, whose free slots hold `MAX_DISTINCT`. Returns the number of distinct cells."""
    n_distinct = 0
    for i in range(uint64(len(codes))):
        key = fingerprint(cells, i)
        slot = key * GOLDEN_RATIO >> uint64(64 - _SLOT_BITS)
        code = slots[slot]
        while code != MAX_DISTINCT and not (keys[code] == key and same_cell(cells, i, first_rows[code], key)):
            slot = (slot + uint64(1)) % uint64(2**_SLOT_BITS)
            code = slots[slot]
        if code == MAX_DISTINCT:
            if n_distinct == MAX_DISTINCT:
                return n_distinct + 1
            slots[slot], keys[n_distinct], first_rows[n_distinct] = n_distinct, key, i
            n_distinct += 1
        codes[i] = slots[slot]
    return n_distinct
