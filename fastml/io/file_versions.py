"""Noticing that an input changes while it is read, by the size and the timestamps that the file system keeps.

A write sets the timestamps before its bytes can be read. So a check after each read keeps changed bytes from the
parsers, and tells a file that was cut from one that has ended.
"""

import io
import os
from pathlib import Path
from typing import NamedTuple

from fastml.core.errors import DataFileError


class FileVersion(NamedTuple):
    size: int
    mtime: int
    ctime: int  # It reveals a rewrite that restores the size and the mtime.
    attributes: int  # A hash. Changing them, as by chmod or by renaming another file over this one, sets the ctime too.

    @classmethod
    def of(cls, status: os.stat_result) -> "FileVersion":
        ctime = status.st_ctime_ns if os.name == "posix" else 0  # On Windows it may be the time of creation.
        attributes = hash((status.st_mode, status.st_nlink, status.st_uid, status.st_gid))
        return cls(status.st_size, status.st_mtime_ns, ctime, attributes)

    def matches(self, other: "FileVersion") -> bool:
        is_same = self.size == other.size and self.mtime == other.mtime
        return is_same and (self.ctime == other.ctime or self.attributes != other.attributes)

    def check(self, name: str, file: int | os.PathLike[str] | str) -> None:
        """Raise unless a path, or an open file's descriptor, still has this version."""
        try:
            now = os.stat(file)  # noqa: PTH116
        except FileNotFoundError:
            raise changed_error(name) from None
        is_untouched = (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == self[:3]  # Quicker, for a folder's files.
        if not is_untouched and not self.matches(FileVersion.of(now)):
            raise changed_error(name)


class UnchangedFile(io.BufferedReader):
    """A file whose `read` gives the bytes of one version, or raises."""

    def __init__(self, path: Path, name: str, version: FileVersion) -> None:
        version.check(name, path)
        super().__init__(io.FileIO(path))
        self._name, self._version = name, version

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        self._version.check(self._name, self.fileno())
        return content


def changed_error(name: str) -> DataFileError:
    return DataFileError(f"{name}: It changed while it was being read. Try again once it is complete, or use a copy.")
