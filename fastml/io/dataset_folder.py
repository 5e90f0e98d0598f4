"""Finding the parts of one table in a folder, as Spark, Dask, DuckDB and Hugging Face write them."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from fastml.core.errors import DataFileError, collected_warnings, warn
from fastml.io.column_spec import ColumnSpec
from fastml.io.extensions import PARQUET_MAGIC, TABLES, suffix_of
from fastml.io.folder import has_splits, walk
from fastml.io.line_blocks import File
from fastml.runtime.files import StrPath

_N_SAMPLED, _SNIFFED_BYTES = 100, 2**15
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PART_NAME = re.compile(r"part-\d{5}.*|\d+\.part|\d{6}_\d+|.*\.arrow")  # Of Spark, Dask, Hive and Hugging Face.
_NO_DATA = re.compile(r"(?i)(.*/)?(_[^=/]*(/.*)?|(readme|licen[sc]e)(\.(md|txt|rst))?|(dataset_\w+|state)\.json)")
_TABLE_START = re.compile(PARQUET_MAGIC + rb'|(?is:\s*+[\[{].*?"label"\s*+:.*?"label"\s*+:)')


def dataset_parts(path: StrPath, spec: ColumnSpec, encoding: str) -> list[File]:
    """The parts that are not empty, sorted by name. There are none if most of the folder's files are texts."""
    root = Path(path)
    with collected_warnings():  # The full listing gives them again.
        sample = [_is_part(root, name) for name in islice(_data_files(root), _N_SAMPLED)]
    if 2 * sum(sample) < max(len(sample), 1):
        return []
    if (root / "_delta_log").exists() or any(root.glob("metadata/*.metadata.json")):
        raise DataFileError(f"{path}: This Delta or Iceberg table keeps deleted rows too. Export it as Parquet.")
    is_part = {name: _is_part(root, name) for name in _data_files(root)}
    names, label = [name for name in is_part if is_part[name]], f"{spec.label or 'label'}=".casefold()
    steps = [step for name in names for step in name.parts if not step.casefold().startswith(label)]
    if spec.needs_labels and has_splits(steps):
        raise DataFileError(f"{path}: It holds both training and test splits. Name the files or the subfolder of one.")
    files = [with_partition_values(File(root / name, encoding), spec, len(name.parts) - 1) for name in names]
    if not (files := [file for file in files if file.version.size]):
        raise DataFileError(f"{path}: All its parts are empty.")
    for file in files:
        if (file.suffix, list(file.partition_values)) != (files[0].suffix, list(files[0].partition_values)):
            raise file.error(f"It has another format or other keys than {files[0].name}. Name the files of one table.")
    if others := [name for name in is_part if not is_part[name]]:
        warn(UserWarning, f"{path}: Left out {len(others):,} file(s) that are no tables, such as {str(others[0])!r}.")
    return files


def with_partition_values(file: File, spec: ColumnSpec, depth: int = 0) -> File:
    """Give a file a column for each key=value among its innermost `depth` folders, and any others that `spec` names."""
    requests = spec.requests() + spec.kept_requests()
    for level, folder in enumerate(reversed(Path(file.name).parent.parts)):
        key, has_value, value = map(unquote, folder.partition("="))
        if has_value and (level < depth or any(request.by_name([key]) is not None for request in requests)):
            file.partition_values.setdefault(key, "" if value == _HIVE_NULL else value)
    return file


def _data_files(root: Path) -> Iterator[Path]:
    names = (Path(file).relative_to(root) for file, _, _ in walk(root))
    return (name for name in names if not _NO_DATA.fullmatch(name.as_posix()))


def _is_part(root: Path, name: Path) -> bool:
    """In a subfolder that may be a class, a .json file is a single text, unless it has several labels."""
    suffix, has_keys = suffix_of(name), all("=" in folder for folder in name.parent.parts)
    if _PART_NAME.fullmatch(name.name) or (has_keys and (suffix == ".json" or (not suffix and name.parent.parts))):
        return True
    if suffix not in ("", ".json"):
        return suffix in TABLES
    with (root / name).open("rb") as file:
        return bool(_TABLE_START.match(file.read(_SNIFFED_BYTES)))
