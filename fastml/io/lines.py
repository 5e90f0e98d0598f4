"""One text in each line, with or without one of fastText's `__label__` words."""

import re
from collections.abc import Iterator

from fastml.io.batches import SEVERAL_LABELS, Batch, string_array
from fastml.io.source import Source

# The test for the start of a word comes second, so that the search can skip ahead to the prefix.
_LABEL = re.compile(r"__label__(?<!\S__label__)(\S*)")


def read_lines(source: Source, *, needs_labels: bool) -> Iterator[Batch]:
    for block in source.blocks():
        texts, labels = [], []
        for number, line in block.numbered_lines():
            pieces = _LABEL.split(line)
            texts.append("".join(pieces[::2]).strip())
            if needs_labels:
                if len(pieces) > 3 and len(set(pieces[1::2])) > 1:
                    raise source.error(SEVERAL_LABELS, number)
                labels.append(pieces[1] if len(pieces) > 1 else "")
        yield Batch(string_array(texts), labels, None)
