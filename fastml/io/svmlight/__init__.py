"""The svmlight (LIBSVM) format. `stream` yields batches, which `parser` builds with the kernel in `scanner`."""

from fastml.io.svmlight.parser import SparseBatch as SparseBatch
from fastml.io.svmlight.stream import is_svmlight as is_svmlight
from fastml.io.svmlight.stream import is_table_or_folder as is_table_or_folder
from fastml.io.svmlight.stream import svmlight_batches as svmlight_batches
