"""The file extensions of formats and compression codecs."""

from pathlib import Path

from fastml.runtime.files import StrPath

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4", ".br": "brotli"}
DELIMITED = {".csv", ".tsv", ".tab"}
JSON = {".jsonl", ".ndjson", ".json"}
PARQUET = {".parquet", ".pq"}
TABLES = DELIMITED | JSON | PARQUET
SVMLIGHT = {".svm", ".svmlight", ".libsvm"}


def compression_of(path: StrPath) -> str | None:
    """The codec, as pyarrow names it."""
    return COMPRESSIONS.get(Path(path).suffix.lower())


def suffix_of(path: StrPath) -> str:
    """The format's extension in lower case: ".csv" for "a.CSV.gz"."""
    return (Path(path).with_suffix("") if compression_of(path) else Path(path)).suffix.lower()
