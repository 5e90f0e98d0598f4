"""Dicts of named features to sparse rows, as scikit-learn's `DictVectorizer`."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fastml.core.estimator import Transformer
from fastml.core.model_file import State
from fastml.core.parameters import FLAG, FLOAT_TYPE, Rule, parameter
from fastml.runtime.arrays import Array


class DictVectorizer(Transformer):
    """One column for each named number, and one for each (name, string) pair.

    A list of strings counts each of them. None, like a name that `fit` never saw, adds nothing.

    Args:
        dtype: float64 or float32.
        separator: Joins a name and a string value in a one-hot column's name.
        sparse: Return a CSR matrix, or else a NumPy array.
        sort: Order the columns by name, or else as they first occur.

    Attributes:
        feature_names_: Each column's name.
        vocabulary_: Each name's column.

    >>> DictVectorizer(sparse=False).fit_transform([{"length": 13, "ends": ".com"}, {"ends": ".org"}])
    array([[ 1.,  0., 13.],
           [ 0.,  1.,  0.]])
    """

    dtype: DTypeLike = parameter(np.float64, FLOAT_TYPE)
    separator: str = parameter("=", Rule("a string", lambda x: isinstance(x, str)))
    sparse: bool = parameter(True, FLAG)
    sort: bool = parameter(True, FLAG)

    def fit(self, X: Iterable[Mapping[Any, Any]], y: Any = None) -> Self:
        """Learn the feature names."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Iterable[Mapping[Any, Any]], y: Any = None) -> Any:
        """`fit` and `transform`, reading the rows once."""
        names, values, indptr = self._entries(X)
        distinct = list(dict.fromkeys(names))
        if not distinct:
            raise ValueError("The rows hold no features.")
        try:
            self._set_vocabulary(sorted(distinct) if self.sort else distinct)
        except TypeError:
            raise ValueError("Feature names of different types cannot be sorted. Pass sort=False.") from None
        return self._matrix(names, values, indptr)

    def transform(self, X: Iterable[Mapping[Any, Any]]) -> Any:
        """One row for each dict."""
        self._check_fitted()
        return self._matrix(*self._entries(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Each column's name, as a string."""
        self._check_fitted()
        return np.array([str(name) for name in self.feature_names_], object)

    def _set_vocabulary(self, names: list[Any]) -> None:
        self.feature_names_ = names
        self.vocabulary_ = {name: column for column, name in enumerate(names)}

    def _entries(self, X: Iterable[Mapping[Any, Any]]) -> tuple[list[Any], list[Any], list[int]]:
        self._check_params()
        if not isinstance(X, Iterable):
            raise ValueError(f"Expected a list of dicts, but got {type(X).__name__}.")
        names, indptr = [], [0]
        values: list[Any] = []
        for row, features in enumerate([X] if isinstance(X, Mapping) else X):
            if not isinstance(features, Mapping):
                raise ValueError(f"Expected a dict of features in row {row}, but got {type(features).__name__}.")
            for name, value in features.items():
                if isinstance(value, str):
                    names.append(f"{name}{self.separator}{value}")
                    values.append(1)
                elif isinstance(value, (int, float, np.bool_, Real)):  # Testing for `Real` is slow, so it is last.
                    names.append(name)
                    values.append(value)
                elif value is not None:
                    names += (f"{name}{self.separator}{item}" for item in _strings(value, name, row))
                    values += [1] * (len(names) - len(values))
            indptr.append(len(names))
        return names, values, indptr

    def _matrix(self, names: list[Any], values: list[Any], indptr: list[int]) -> Any:
        from scipy.sparse import csr_matrix

        columns = np.array([self.vocabulary_.get(name, -1) for name in names], np.int64)
        is_known = columns >= 0
        known_before = np.concatenate([[0], np.cumsum(is_known)])
        arrays = np.array(values, self.dtype)[is_known], columns[is_known], known_before[indptr]
        matrix = csr_matrix(arrays, shape=(len(indptr) - 1, len(self.feature_names_)))
        matrix.sum_duplicates()
        return matrix if self.sparse else matrix.toarray()

    def _state(self) -> dict[str, Any]:
        return {"feature_names": self.feature_names_}

    def _restore(self, state: State) -> None:
        self._set_vocabulary(state.value("feature_names", list))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.dict, tags.input_tags.two_d_array, tags.input_tags.sparse = True, False, False
        return tags


def _strings(value: Any, name: Any, row: int) -> Iterator[str]:
    for item in value if isinstance(value, Iterable) and not isinstance(value, Mapping) else [value]:
        if not isinstance(item, str):
            raise ValueError(f"{name!r} in row {row} must be a number, a string or a list of strings: {value!r:.60}.")
        yield item
