"""Time and peak memory of reading and writing svmlight files."""

from pathlib import Path

import numpy as np
import scipy.sparse

import fastml

USUAL_ROWS = 100_000
VALUES = {
    "binary": np.ones_like,
    "short decimals": lambda values: values.round(4),
    "17 digits": lambda values: values,
}
_ROW_LENGTH, _LARGEST_GAP = 20, 100_000


def write_generated(path: Path, values: str, n_rows: int) -> None:
    """Two classes, and 20 features a row out of about a million."""
    random = np.random.default_rng(0)
    indices = random.integers(1, _LARGEST_GAP, (n_rows, _ROW_LENGTH)).cumsum(axis=1).ravel()
    indptr = np.arange(n_rows + 1) * _ROW_LENGTH
    X = scipy.sparse.csr_matrix((VALUES[values](random.normal(size=len(indices))), indices, indptr))
    fastml.write_svmlight(path, X, random.choice([-1, 1], n_rows))


class Read:
    params, param_names = (tuple(VALUES),), ("values",)
    rounds, repeat, number, warmup_time = 1, 5, 1, 0

    def setup_cache(self) -> None:
        """Write the files and fill the compile cache in another process, so that neither counts towards a peak."""
        write_generated(Path("tiny.svm"), "binary", 10)
        fastml.read_svmlight("tiny.svm")
        for values in VALUES:
            write_generated(Path(f"{values}.svm"), values, USUAL_ROWS)

    def setup(self, values: str) -> None:
        fastml.write_svmlight("copy.svm", *fastml.read_svmlight("tiny.svm"))

    def time_read(self, values: str) -> None:
        fastml.read_svmlight(f"{values}.svm")

    def peakmem_read(self, values: str) -> None:
        self.time_read(values)

    def peakmem_read_in_batches(self, values: str) -> None:
        for _ in fastml.read_svmlight(f"{values}.svm", batch_size=1000):
            pass

    def time_read_and_write(self, values: str) -> None:
        fastml.write_svmlight("copy.svm", *fastml.read_svmlight(f"{values}.svm"))
