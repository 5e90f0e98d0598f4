"""The data sets that are tables: Adult and California housing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.compare.data import Data


class Labelled(NamedTuple):
    X: Any
    y: np.ndarray


def adult(data: Data) -> tuple[Labelled, Labelled]:
    """The training and the test rows as data frames. An unknown category is "?", as in the files."""
    files = (data.folder / "tables" / f"adult.{part}.bz2" for part in ("data", "test"))
    frames = (pd.read_csv(file, skipinitialspace=True)[:: data.every] for file in files)
    return tuple(
        Labelled(rows.drop(columns="target"), rows.target.str.startswith(">").to_numpy(int)) for rows in frames
    )


def housing(data: Data) -> tuple[Labelled, Labelled]:
    """A fixed split into four fifths and one, as data frames with some empty cells."""
    frame = pd.read_csv(data.folder / "tables" / "housing.csv.bz2")[:: data.every]
    test = frame.sample(frac=0.2, random_state=0)
    target = "median_house_value"
    return tuple(
        Labelled(rows.drop(columns=target), rows[target].to_numpy()) for rows in (frame.drop(test.index), test)
    )


def one_hot(train: Labelled, test: Labelled) -> tuple[Labelled, Labelled]:
    """Dense float32 tables, with a column for each category."""
    table = np.ascontiguousarray(pd.get_dummies(pd.concat([train.X, test.X])), np.float32)
    return Labelled(table[: len(train.y)], train.y), Labelled(table[len(train.y) :], test.y)
