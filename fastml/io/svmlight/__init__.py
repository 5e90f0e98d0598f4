"""The svmlight (LIBSVM) format. `stream` yields batches, which `parser` builds with the kernel in `scanner`."""

from fastml.io.svmlight.parser import SparseBatch
from fastml.io.svmlight.stream import has_other_name, is_svmlight, svmlight_batches

__all__ = ["SparseBatch", "has_other_name", "is_svmlight", "svmlight_batches"]
