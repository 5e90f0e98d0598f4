"""The svmlight (LIBSVM) format. `stream` yields the batches that `parser` builds from blocks of lines."""

from fastml.io.svmlight.parser import SparseBatch as SparseBatch
from fastml.io.svmlight.stream import is_svmlight as is_svmlight
from fastml.io.svmlight.stream import is_table_or_folder as is_table_or_folder
from fastml.io.svmlight.stream import svmlight_batches as svmlight_batches
