"""One text in each line, with or without fastText's `__label__` words."""

import re
from collections.abc import Iterator
from io import BufferedIOBase

from fastml.io.batches import Batch, Cell, Cells, placed
from fastml.io.columns import Wanted, check_has_no_need_of_columns
from fastml.io.layout import looks_like_header
from fastml.io.source import Pipe, Source
from fastml.io.strings import string_array

# The test for the start of a word comes second, so that the search can skip ahead to the prefix.
_LABEL = re.compile(r"__label__(?<!\S__label__)(\S*)")


def read_lines(source: Source, *, needs_labels: bool) -> Iterator[Batch]:
    for block in source.blocks():
        texts = []
        labels: list[Cell] = []
        for _, line in block.numbered_lines():
            pieces = _LABEL.split(line)
            texts.append("".join(pieces[::2]).strip())
            if len(pieces) > 3 and len(set(pieces[1::2])) > 1:
                labels.append(tuple(pieces[1::2]))
            else:
                labels.append(pieces[1] if len(pieces) > 1 else "")
        error = placed(source.error, block.line.__add__)
        yield Batch([string_array(texts)], None, error, Cells.of(labels) if needs_labels else None)


def piped_lines(stream: BufferedIOBase, wanted: Wanted, encoding: str) -> Iterator[Batch]:
    """Standard input as plain lines, each passed on as soon as it arrives."""
    pipe = Pipe(stream, "standard input", encoding)
    check_has_no_need_of_columns(pipe, wanted, "Piped lines")
    for number, batch in enumerate(read_lines(pipe, needs_labels=False)):
        if number == 0 and looks_like_header(batch.inputs[0][0].as_py(), wanted):
            pipe.warn("This looks like a header, but each line counts as one text. Pass a table as FILE.", 1)
        yield batch
