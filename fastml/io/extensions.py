"""Telling formats and compression codecs by a file's extension, or by its first bytes."""

import re
from pathlib import Path

from fastml.runtime.files import StrPath

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4", ".br": "brotli"}
DELIMITED = {".csv", ".tsv", ".tab"}
JSON = {".jsonl", ".ndjson", ".json"}
PARQUET = {".parquet", ".pq"}
TABLES = DELIMITED | JSON | PARQUET
SVMLIGHT = {".svm", ".svmlight", ".libsvm"}
PARQUET_MAGIC = rb"PAR1[^\s -~]"
_BINARY_KINDS = {
    rb"PK\x03\x04.{26}fastml\.json": "a fastml model, where data belongs. Check the order of the arguments",
    rb"PK\x03\x04.{26}(\[Content_Types|_rels/|docProps/|xl/|mimetype)|\xd0\xcf\x11\xe0": (
        "a workbook or another office document. Save the sheet as CSV in UTF-8"
    ),
    rb"PK\x03\x04|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]*\0": "a zip, xz or other archive. Unpack it",
    rb"\x1f\x8b": "compressed with gzip. Add .gz to its name, or unpack it",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2. Add .bz2 to its name, or unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Add .zst to its name, or unpack it",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Add .lz4 to its name, or unpack it",
    rb"ARROW1\0|\xff{4}": "an Arrow or Feather file. Save the table as Parquet or CSV",
    rb"\x80[\x02-\x05]|SQLite format 3\0|Obj\x01": "a pickle, a database or Avro. Save the table as Parquet or CSV",
    PARQUET_MAGIC: "Parquet. Name it as the FILE of a command that reads tables",
    rb"%PDF-\d.\d\s": "a PDF. Extract its text first",
}


def compression_of(path: StrPath) -> str | None:
    """The codec, as pyarrow names it."""
    return COMPRESSIONS.get(Path(path).suffix.lower())


def suffix_of(path: StrPath) -> str:
    """The format's extension in lower case: ".csv" for "a.CSV.gz"."""
    return (Path(path).with_suffix("") if compression_of(path) else Path(path)).suffix.lower()


def binary_kind(start: bytes) -> str | None:
    """What a file is and what to do about it, if its first bytes are those of a format other than text."""
    return next((f"This is {kind}." for magic, kind in _BINARY_KINDS.items() if re.match(magic, start, re.S)), None)
