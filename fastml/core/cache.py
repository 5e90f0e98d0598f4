"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, ignores the bounds-check setting, lets two processes
mix up their entries, and fails on a damaged file. This one keeps each compiled signature in a file of its own,
named after all that the code depends on and guarded by a checksum. It relies on private parts of Numba, which
`tests/core/test_cache.py` exercises.
"""

import functools
import hashlib
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import config, serialize, sigutils
from numba.core.caching import FunctionCache

from fastml.core.files import replacing

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SOURCES = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # An editor's hidden lock file cannot be read.
_SOURCE_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


class PackageCache(FunctionCache):
    """Compiled code that holds for one state of the package's source."""

    _impl: Any

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's version first refreshes the context, which imports its whole compiler. Loading needs none of it.
        try:
            content = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        payload = serialize.dumps(self._impl.reduce(data))
        path = self._path(sig, data.codegen)
        with suppress(OSError):  # A full or read-only disk costs a compilation next time, and no more.
            self._impl.locator.ensure_cache_path()
            with replacing(path) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            for other in path.parent.glob("*.kernel"):
                if not other.name.startswith(_SOURCE_STAMP):
                    other.unlink()

    def _path(self, sig: Any, codegen: Any) -> Path:
        argument_types, _ = sigutils.normalize_signature(sig)
        identity = repr(([str(kind) for kind in argument_types], codegen.magic_tuple(), _compiler_settings()))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{_SOURCE_STAMP}.{self._impl.filename_base}.{digest}.kernel")


@functools.cache
def _compiler_settings() -> tuple[object, ...]:
    settings = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE")
    return (sys.version, numba.__version__, *(getattr(config, name) for name in settings))
