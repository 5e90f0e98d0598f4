"""Reading a folder with one text per file and one subfolder per class, as scikit-learn's `load_files` does."""

import os
import re
import stat
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from fastml.core.display import well_formed
from fastml.core.errors import DataFileError, collected_warnings, warn
from fastml.io.arrow_arrays import string_array
from fastml.io.column_spec import ColumnSpec, check_no_columns, kept_columns
from fastml.io.extensions import COMPRESSIONS, TABLES
from fastml.io.file_versions import FileVersion, changed_error
from fastml.io.line_blocks import BLOCK_BYTES, Document, Source
from fastml.io.table_batch import DictColumn, TableBatch, TableSchema
from fastml.runtime.files import StrPath, check_not_standard_output, regular_file_behind

_IGNORED_NAMES = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__pycache__", "$recycle.bin"}
# A .json file is often a single text. A regular expression is faster here than a Path for each file.
_TABLE_NAME = re.compile(
    f"({'|'.join(map(re.escape, TABLES - {'.json'}))})({'|'.join(map(re.escape, COMPRESSIONS))})?$", re.IGNORECASE
)
_TRAINING = re.compile(r"(?<![a-z])train(ing|set|data)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test(ing|set|data)?|val(id|idation)?|dev|eval|holdout)(?![a-z])", re.IGNORECASE)


class FolderReader:
    schema = TableSchema()

    def __init__(self, folder: Source, spec: ColumnSpec) -> None:
        check_no_columns(folder, spec, "A folder's files")
        if spec.needs_labels:
            _check_not_splits(folder, Path(folder.name))
        self._kept, self._needs_labels = kept_columns(folder, ["file", "label", "text"], spec), spec.needs_labels

    def batches(self, file: Source) -> Iterator[TableBatch]:
        rows, size = [], 0
        # All are listed before any is read, so that the texts are those of one moment.
        for name, label, version in list(_labelled_files(file, Path(file.name), self._needs_labels)):
            if _TABLE_NAME.search(name):
                raise DataFileError(f"{name}: This is a table among texts. Move it, or name the files to read.")
            rows.append((name, label, text := Document(name, file.encoding).text(version)))
            size += len(name) + len(text)
            if size >= BLOCK_BYTES:
                yield _batch(rows, self._kept)
                rows, size = [], 0
        if rows:
            yield _batch(rows, self._kept)


def has_splits(names: Collection[str]) -> bool:
    """Whether one name is that of a training set, and another that of a held-out set."""
    is_training = {name: bool(_TRAINING.search(name)) for name in names}
    return any(is_training.values()) and any(_HELD_OUT.search(name) for name in names if not is_training[name])


def folder_size(path: StrPath) -> tuple[int, int]:
    """The number of files, and of their bytes."""
    with collected_warnings():  # Reading gives them.
        sizes = [status.st_size for _, _, status in walk(Path(path))]
    return len(sizes), sum(sizes)


def _batch(rows: list[tuple[str, str, str]], kept: dict[str, int]) -> TableBatch:
    files, labels, texts = columns = list(zip(*rows, strict=True))
    copied = {name: string_array(columns[at]) for name, at in kept.items()}

    def error(problem: str, row: int) -> DataFileError:
        return DataFileError(f"{files[row]}: {problem}")

    return TableBatch([string_array(texts)], error, DictColumn.of(labels), kept=copied)


def _check_not_splits(folder: Source, root: Path) -> None:
    """Data sets often come as train/spam, train/ham, test/spam and test/ham, where the top level is the split."""
    tops = [top for top in _entries(root) if Path(top).is_dir()]
    inner = {top.name: {e.name for e in _entries(top.path) if e.is_dir(follow_symlinks=False)} for top in tops}
    if inner and len(shared := sorted(set.intersection(*inner.values()))) > 1:
        example = min(inner, key=lambda name: (not _TRAINING.search(name), name))
        problem = f"such as {example!r}, holds subfolders called {shared[0]!r} and {shared[1]!r}."
        remedy = f"name an inner folder, such as {root / example}."
        if has_splits(inner):
            raise folder.error(f"The subfolders are splits, not classes. Each, {problem} To read those, {remedy}")
        folder.warn(f"Each class's folder, {problem} If those are the classes, {remedy}")


def _labelled_files(folder: Source, root: Path, needs_labels: bool) -> Iterator[tuple[str, str, FileVersion]]:
    unlabelled, has_labelled, output = [], False, regular_file_behind(sys.stdout)
    for file, label, status in walk(root):
        if needs_labels and label is None:
            unlabelled.append(Path(file).name)
            continue
        if needs_labels and label and well_formed(label) != label:
            raise folder.error(f"The name of the subfolder {label!a} is not valid text. Rename it.")
        check_not_standard_output(file, status, output)
        has_labelled = True
        yield file, label or "", FileVersion.of(status)
    if not has_labelled:
        needed = "one subfolder of text files for each class" if needs_labels else "text files"
        raise folder.error(f"Found no texts. A folder must hold {needed}, or the parts of a table.")
    if unlabelled:
        folder.warn(f"Left out {len(unlabelled):,} file(s) in no class's subfolder, such as {unlabelled[0]!r}.")


def walk(root: Path) -> Iterator[tuple[str, str | None, os.stat_result]]:
    """Each file at any depth, sorted by name, with the name of the subfolder of `root` that it is under."""
    visited = set()
    pending: list[tuple[str, str | None, str | None]] = [(str(root), None, None)]
    while pending:
        path, label, top_name = pending.pop()
        if (status := _status(path)) and stat.S_ISREG(status.st_mode):
            yield path, label, status
        elif not Path(path).is_dir():
            warn(UserWarning, f"{path}: Left this out, because it is a broken link or no ordinary file.")
        elif (real := Path(path).resolve()) in visited:
            warn(UserWarning, f"{path}: Left this out, because it leads to a folder that is read already.")
        else:
            visited.add(real)
            label = label or top_name
            pending += sorted(((entry.path, label, entry.name) for entry in _entries(path)), reverse=True)


def _status(path: str) -> os.stat_result | None:
    """None for a broken link."""
    try:
        return os.stat(path)  # noqa: PTH116  Building a Path takes longer than reading a small file.
    except OSError as error:
        if Path(path).is_symlink():
            return None
        raise changed_error(path) if isinstance(error, FileNotFoundError) else error from None


def _entries(path: StrPath) -> list[os.DirEntry[str]]:
    return [e for e in os.scandir(path) if not e.name.startswith(".") and e.name.lower() not in _IGNORED_NAMES]
