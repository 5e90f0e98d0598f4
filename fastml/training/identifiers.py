"""Keeping the identifiers of single rows out of the vocabulary.

A small set keeps the features that occur in only one row. Anyone with the model could then test for a PIN or an account
number, by scoring every candidate. Such a feature is left out, unless the row's class has little else to go by.
"""

import numpy as np

from fastml.core.labels import entry_rows
from fastml.features.fingerprints import is_among
from fastml.features.vocabulary import FrequentKeys
from fastml.runtime.arrays import Array
from fastml.training.examples import Examples
from fastml.training.tasks.base import Task

# A heuristic. In a catalogue with two or three rows a product, the product's number is often the best feature.
MAX_ROWS_OF_A_SMALL_CLASS = 5


def without_identifiers(common: FrequentKeys, identifiers: list[Examples], task: Task) -> tuple[FrequentKeys, Array]:
    """The keys that stay, and the columns among them that are identifiers of several rows.

    `identifiers` are the ingested rows, with only the entries that `Featurizer.identifiers` gives.
    """
    if not identifiers:
        return common, np.zeros(0, int)
    keys = [
        rows.indices[task.class_sizes(rows)[entry_rows(rows.indptr)] > MAX_ROWS_OF_A_SMALL_CLASS]
        for rows in map(task.finalize, identifiers)
    ]
    is_identifier = is_among(common.keys, np.concatenate(keys))
    is_kept = (common.frequencies > 1) | ~is_identifier
    kept = common._replace(keys=common.keys[is_kept], frequencies=common.frequencies[is_kept])
    return kept, np.flatnonzero(is_identifier[is_kept])
