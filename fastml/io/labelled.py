"""The rows of a file that have a label, for training and testing."""

import unicodedata
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastml.core.errors import warn
from fastml.core.files import StrPath
from fastml.core.memory import Array
from fastml.core.progress import progress_bar
from fastml.core.targets import are_hardly_classes
from fastml.io.batches import Batch, string_array
from fastml.io.columns import Wanted
from fastml.io.formats import read_batches
from fastml.io.source import DataFileError


class Labelled(NamedTuple):
    """Texts with their labels, as spelled in the file but for spaces around them."""

    texts: pa.ChunkedArray
    labels: Array
    columns: tuple[str, str] | None  # The names of the text and label columns, if the file has any.
    n_unlabelled: int  # Rows that were left out because they have a text and no label.


def read_labelled(
    path: StrPath, *, text: str | None = None, label: str | None = None, encoding: str = "utf-8", verbose: bool = False
) -> Labelled:
    """Read a whole file to train on. `text` and `label` name its columns."""
    parts = []
    with progress_bar("Reading", None, "rows", wanted=verbose) as advance:
        for part in labelled_parts(path, Wanted(text, label), encoding):
            parts.append(part)
            advance(len(part.labels))
    labels, columns = np.concatenate([part.labels for part in parts]), parts[0].columns
    _check_classes(path, labels, columns)
    texts = pa.chunked_array([chunk for part in parts for chunk in part.texts.chunks], pa.large_string())
    return Labelled(texts, labels, columns, sum(part.n_unlabelled for part in parts))


def labelled_parts(path: StrPath, wanted: Wanted, encoding: str = "utf-8") -> Iterator[Labelled]:
    """Read a file a few megabytes at a time. It is an error if no row has a label."""
    n_labelled, columns = 0, None
    for batch in read_batches(path, wanted, encoding):
        part = _labelled(_without_headers(path, batch))
        n_labelled, columns = n_labelled + len(part.labels), part.columns
        yield part
    if not n_labelled:
        raise DataFileError(f"{path}: The file has no rows with a label{_in_column(columns)}.")


def _without_headers(path: StrPath, batch: Batch) -> Batch:
    """Files that were joined end to end repeat their header, which would become a class."""
    if batch.columns is None or batch.columns[1] not in map(_as_name, set(batch.labels)):
        return batch
    texts = batch.texts.to_pylist()
    is_data = [row != batch.columns for row in zip(map(_as_name, texts), map(_as_name, batch.labels), strict=True)]
    if not all(is_data):
        warn(UserWarning, f"{path}: Left out the rows that repeat the header.")
    return Batch(string_array(list(compress(texts, is_data))), list(compress(batch.labels, is_data)), batch.columns)


def _as_name(cell: str) -> str:
    return cell.removeprefix("\ufeff").strip()


def _labelled(batch: Batch) -> Labelled:
    trimmed = {label: label.strip() for label in set(batch.labels)}  # Rows then share one string for each class.
    texts, labels, n_unlabelled = batch.texts, list(map(trimmed.__getitem__, batch.labels)), 0
    if "" in trimmed.values():
        strings = texts.to_pylist()
        n_unlabelled = sum(1 for text, label in zip(strings, labels, strict=True) if not label and text.strip())
        texts, labels = string_array(list(compress(strings, labels))), list(filter(None, labels))
    return Labelled(pa.chunked_array([texts]), np.array(labels, object), batch.columns, n_unlabelled)


def _check_classes(path: StrPath, labels: Array, columns: tuple[str, str] | None) -> None:
    classes = dict.fromkeys(labels.tolist())
    if are_hardly_classes(len(classes), len(labels)):
        raise DataFileError(
            f"{path}: {len(labels):,} rows have {len(classes):,} different labels{_in_column(columns)}, "
            "so it looks like the wrong column. Name the right one with --label."
        )
    for label in classes:
        if "," in label and all(part.strip() in classes for part in label.split(",")):
            raise DataFileError(
                f"{path}: The label {label!r:.80} looks like a list of other labels, and only one label for each row "
                "is supported. Keep one or, if it is a class of its own, spell it without commas."
            )
    first_of_kind: dict[str, str] = {}
    for label in classes:
        kind = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if (twin := first_of_kind.setdefault(kind, label)) != label:
            warn(UserWarning, f"{path}: {twin!a:.80} and {label!a:.80} look alike, but are two classes.")
            break


def _in_column(columns: tuple[str, str] | None) -> str:
    return f" in the column {columns[1]!r}" if columns else ""
