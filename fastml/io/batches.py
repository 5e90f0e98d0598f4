"""What the reader of every format yields."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

SEVERAL_LABELS = "The row has a list of labels, and only one label for each row is supported. Keep one."
_SURROGATE = re.compile("[\ud800-\udfff]")


class Batch(NamedTuple):
    """Consecutive rows of a file."""

    texts: pa.Array
    labels: list[str]  # A missing label is "". The list is empty if labels were not asked for.
    columns: tuple[str, str] | None  # The names of the text and label columns, if there are both.


def string_array(texts: Sequence[str]) -> pa.Array:
    """Strings as an Arrow column. `pyarrow.array` would import pandas, which takes longer than most commands."""
    try:
        encoded = [text.encode() for text in texts]
    except UnicodeEncodeError:
        encoded = [well_formed(text).encode() for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(texts) + 1)
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def well_formed(text: str) -> str:
    """JSON can spell half of an emoji, which UTF-8 cannot. It becomes the replacement character."""
    return _SURROGATE.sub("\ufffd", text)


def spelling(cell: object) -> str:
    """A cell of a typed format as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # NaN marks a missing value too.
        return ""
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
