"""Arrow columns, made with NumPy. pyarrow's own ways import pandas or its compute module, which are slow."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastml.core.memory import Array, offsets_of

_SURROGATE = re.compile("[\ud800-\udfff]")


def string_array(texts: Sequence[str]) -> pa.Array:
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError:
        encoded = [well_formed(text).encode() for text in texts]
    return _from_lengths(np.fromiter(map(len, encoded), np.int64, len(texts)), b"".join(encoded))


def strings_at(offsets: Array, content: bytes | Array) -> pa.Array:
    """String i is `content[offsets[i] : offsets[i + 1]]`. The offsets have 64 bits. Nothing is copied or checked."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content))


def number_array(numbers: Array, is_valid: Array | None = None) -> pa.Array:
    """A column of numbers or booleans, which is null where it is not valid."""
    content = _bits(numbers) if numbers.dtype == bool else pa.py_buffer(np.ascontiguousarray(numbers))
    validity = None if is_valid is None else _bits(is_valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [validity, content])


def with_nulls(column: pa.Array, is_valid: Sequence[bool]) -> pa.Array:
    """For a result of `string_array`."""
    return pa.Array.from_buffers(column.type, len(column), [_bits(np.array(is_valid, bool)), *column.buffers()[1:]])


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def content_of(column: pa.Array) -> Array:
    """The bytes of all the strings, end to end."""
    offsets = _offsets(column)
    return np.frombuffer(column.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]


def well_formed(text: str) -> str:
    """JSON can spell half of an emoji, which UTF-8 cannot. It becomes the replacement character."""
    return _SURROGATE.sub("\ufffd", text)


def as_strings(column: pa.Array) -> pa.Array:
    """A column of strings or bytes whose nulls take no room, as large strings in which those are empty."""
    strings = pa.LargeStringArray.from_buffers(len(column), pa.py_buffer(_offsets(column)), column.buffers()[2])
    strings.validate(full=True)
    return strings


def taken(texts: Sequence[str], codes: Array) -> pa.Array:
    """The column whose row i holds `texts[codes[i]]`."""
    encoded = np.fromiter(map(str.encode, texts), object, len(texts))
    return _from_lengths(np.fromiter(map(len, encoded), np.int64)[codes], b"".join(encoded[codes].tolist()))


def selected(column: pa.Array, is_kept: Array) -> pa.Array:
    sizes = lengths(column)
    return _from_lengths(sizes[is_kept], content_of(column)[np.repeat(is_kept, sizes)])


def lengths(column: pa.Array) -> Array:
    return np.diff(_offsets(column))


def _offsets(column: pa.Array) -> Array:
    dtype = np.int64 if column.type in (pa.large_string(), pa.large_binary()) else np.int32
    offsets = np.frombuffer(column.buffers()[1], dtype, column.offset + len(column) + 1)
    return offsets[column.offset :].astype(np.int64, copy=False)


def _from_lengths(sizes: Array, content: bytes | Array) -> pa.Array:
    return strings_at(offsets_of(sizes), content)
