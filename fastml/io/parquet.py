"""Reading Parquet, in batches of bounded size."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from fastml.core.errors import DataFileError
from fastml.io.arrow_arrays import as_strings, filtered, lengths, string_array, take_strings
from fastml.io.column_spec import ColumnSpec, check_unique, kept_columns, resolve_columns
from fastml.io.line_blocks import BLOCK_BYTES, MAX_ROW_BYTES, File
from fastml.io.table_batch import DictColumn, TableBatch, cell_text, row_error
from fastml.runtime.arrays import Array

_MAX_BATCH_ROWS, _SAMPLE_ROWS = 2**16, 2000
_STRINGS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
# NumPy prints these with only the digits that they need.
_SHORT_FLOATS = {pa.float32(): np.float32, pa.float16(): np.float16}


def read_parquet(file: File, spec: ColumnSpec, *, has_outer_compression: bool) -> Iterator[TableBatch]:
    """A file with outer compression, such as gzip, is decompressed into memory for random access."""
    try:
        with pa.PythonFile(file.open(), "r") as stored:
            content = pa.input_stream(stored, file.compression).read_buffer() if has_outer_compression else stored
            yield from _batches(file, content, spec)
    except DataFileError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        file.open().close()  # It raises if a change is the cause.
        raise _damage_error(file, str(error)) from None


def _damage_error(file: File, cause: str) -> DataFileError:
    shown = "".join(filter(str.isprintable, cause.partition("\n")[0]))  # pyarrow may quote the file's bytes.
    return file.error(f"The file is cut short, damaged or not Parquet ({shown:.200}). Export it again.")


def _batches(file: File, content: pa.NativeFile | pa.Buffer, spec: ColumnSpec) -> Iterator[TableBatch]:
    table = ParquetFile(content)
    schema = table.schema_arrow

    def sample(position: int) -> list[str]:
        rows = next(_read(content, [schema[position].name], [], _SAMPLE_ROWS), None)
        return [] if rows is None else list(map(cell_text, rows[0].to_pylist()))

    selection = resolve_columns(file, schema.names, sample, spec)
    targets = [at for at in selection.targets if at is not None]
    roles = dict.fromkeys(selection.inputs, "text") | dict.fromkeys(targets, "target")
    if selection.group is not None:
        roles.setdefault(selection.group, "group")
    for at, role in roles.items():
        _check_type(file, schema, schema[at].name, role)
    # pyarrow's dictionary grows throughout a row group, which only pays if the values repeat.
    low_cardinality = [schema[at].name for at in targets if len(set(sample(at))) <= _SAMPLE_ROWS // 2]
    kept = {name: schema[at].name for name, at in kept_columns(file, schema.names, spec).items()}
    for name in kept.values():
        check_unique(file, schema.names, name)
    names = list(dict.fromkeys([*(schema[at].name for at in roles), *kept.values()]))
    row_groups = file.row_groups or range(table.num_row_groups)
    start = 1 + sum(table.metadata.row_group(at).num_rows for at in range(row_groups.start))
    for rows in _read(content, names, low_cardinality, _MAX_BATCH_ROWS, row_groups):
        inputs = [_texts(rows[schema[at].name]) for at in selection.inputs]
        labels, weights = (None if at is None else _dict_column(rows[schema[at].name]) for at in selection.targets)
        error = row_error(file.error, partial(_row_name, start))
        groups = None if selection.group is None else _texts(rows[schema[selection.group].name])
        copied = {key: rows[name] for key, name in kept.items()}
        yield TableBatch(inputs, selection.columns, error, labels, weights, groups, kept=copied)
        start += len(rows)
    if start == 1 and kept:
        empty = {key: pa.nulls(0, schema.field(name).type) for key, name in kept.items()}
        yield TableBatch([string_array([])] * len(selection.inputs), selection.columns, file.error, kept=empty)
    if row_groups.stop == table.num_row_groups and start - 1 != table.metadata.num_rows:
        raise _damage_error(file, f"{start - 1:,} of its {table.metadata.num_rows:,} rows were found")


def _row_name(start: int, row: int) -> str:
    return f"row {start + row}"


def _check_type(file: File, schema: pa.Schema, name: str, role: str) -> None:
    check_unique(file, schema.names, name)
    kind, may_be_list = schema.field(name).type, role == "target"
    if pa.types.is_nested(kind.value_type if may_be_list and isinstance(kind, _LISTS) else kind):
        remedy = "Write a plain value, or a list of such" if may_be_list else f"Name a column of strings with `{role}`"
        raise file.error(f"{name!r} holds {kind!s:.80}. {remedy}.")


def _read(
    content: pa.NativeFile | pa.Buffer,
    names: list[str],
    low_cardinality: list[str],
    max_rows: int,
    groups_to_read: range | None = None,
) -> Iterator[pa.RecordBatch]:
    """The named columns in batches of a few megabytes. `low_cardinality` strings come dictionary-encoded."""
    reopen = partial(ParquetFile, content, buffer_size=BLOCK_BYTES, pre_buffer=False, page_checksum_verification=True)
    table = reopen()
    leaves = {table.schema.column(at).path for at in range(len(table.schema))}
    flat = [name for name in names if name in leaves and name not in low_cardinality]
    dictionaries = reopen(metadata=table.metadata, read_dictionary=flat)
    table = reopen(metadata=table.metadata, read_dictionary=[name for name in low_cardinality if name in leaves])

    def batch_rows(group: int) -> int:
        stored = table.metadata.row_group(group)
        # This is the size of all columns. Asking for one column's aborts the process if its metadata is damaged.
        n_fitting = BLOCK_BYTES * stored.num_rows // max(stored.total_byte_size, 1)
        # The stored size counts a repeated text only once, so bound the batch by the longest dictionary entry too.
        first = next(dictionaries.iter_batches(1, [group], flat, use_threads=False), None) if flat else None
        longest = sum(map(_longest_entry, first.columns)) if first else 0
        n_rows = min(max_rows, n_fitting, MAX_ROW_BYTES // max(longest, 1))
        return 1 << max(n_rows, 1).bit_length() - 1  # A power of 2, so that small row groups can share a batch.

    for n_rows, groups in groupby(groups_to_read or range(table.num_row_groups), batch_rows):
        for rows in table.iter_batches(n_rows, list(groups), names, use_threads=False):
            rows.validate(full=True)
            yield rows


def _longest_entry(column: pa.Array) -> int:
    is_dictionary = pa.types.is_dictionary(column.type) and column.type.value_type in _STRINGS
    return int(lengths(column.dictionary).max(initial=0)) if is_dictionary else 0


def _texts(column: pa.Array) -> pa.Array:
    if column.type in _STRINGS:
        return as_strings(column)
    if column.type == pa.string_view():
        return string_array(list(map(cell_text, column.to_pylist())))
    cells = _dict_column(column)
    return take_strings(list(map(str, cells.values)), cells.codes)


def _dict_column(column: pa.Array) -> DictColumn:
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type in _STRINGS:
        used, codes = _unique_inverse(column.indices)
        is_used = np.zeros(len(column.dictionary), bool)
        is_used[used] = True
        values = filtered(as_strings(column.dictionary), is_used).to_pylist()
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        used, codes = _unique_inverse(column)
        values = list(map(str, used if kind in _SHORT_FLOATS else used.tolist()))
    elif isinstance(kind, _LISTS):
        to_text = partial(_item_text, _SHORT_FLOATS.get(kind.value_type))
        return DictColumn.of(["" if cell is None else tuple(map(to_text, cell)) for cell in column.to_pylist()])
    else:
        return DictColumn.of(list(map(cell_text, column.to_pylist())))
    has_missing = len(values) in codes
    return DictColumn([*values, ""] if has_missing else values, codes)


def _item_text(short_float: type | None, value: object) -> str:
    text = cell_text(value)
    return str(short_float(text)) if short_float and text else text


def _unique_inverse(column: pa.Array) -> tuple[Array, Array]:
    """The distinct numbers in a column, and each row's index into them. Null and NaN get the index past the end."""
    validity, content = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    kind = "f" if pa.types.is_floating(column.type) else "i" if pa.types.is_signed_integer(column.type) else "u"
    numbers = np.frombuffer(content, f"{kind}{column.type.byte_width}", rows.stop)[rows]
    is_valid = ~np.isnan(numbers)
    if column.null_count:
        is_valid &= np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little").view(bool)[rows]
    used, positions = np.unique(numbers[is_valid], return_inverse=True)
    codes = np.full(len(column), len(used))
    codes[is_valid] = positions
    return used, codes
