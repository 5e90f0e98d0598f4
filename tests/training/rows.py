"""Examples and shards, made by hand."""

import numpy as np

from fastml.features.fingerprints import mix64
from fastml.runtime.arrays import offsets_of
from fastml.training.budget import Budget
from fastml.training.examples import Examples
from fastml.training.local.dataset import LocalDataset
from fastml.training.local.shards import Shards


def random_examples(n_rows, *, has_sets=False, seed=0, first=0):
    """Each row's weight is its number, from `first + 1`."""
    rng = np.random.default_rng(seed)
    indptr, numbers = offsets_of(rng.integers(0, 6, n_rows)), np.arange(first + 1, first + n_rows + 1)
    offsets = offsets_of(rng.integers(0, 4, n_rows)) if has_sets else None
    keys = (mix64(rng.zipf(1.3, int(indptr[-1])).astype(np.uint64)) | np.uint64(1)).astype(np.uint32)
    targets = rng.integers(0, 9, int(offsets[-1]) if has_sets else n_rows, np.int32)
    groups = mix64((numbers // 7).astype(np.uint64))
    return Examples(
        indptr,
        keys,
        rng.random(len(keys), np.float32),
        offsets,
        targets,
        numbers.astype(float),
        mix64(numbers.astype(np.uint64)),
        groups,
    )


def as_tuples(examples):
    examples = examples.between(0, examples.n_rows)
    entries, targets = examples.indptr.tolist(), examples.target_offsets().tolist()
    return [
        (
            examples.weights[i].item(),
            examples.fingerprints[i].item(),
            examples.groups[i].item(),
            examples.indices[entries[i] : entries[i + 1]].tolist(),
            examples.data[entries[i] : entries[i + 1]].tolist(),
            examples.targets[targets[i] : targets[i + 1]].tolist(),
        )
        for i in range(examples.n_rows)
    ]


def empty_rows(texts, codes, groups=None):
    """`texts` and `groups` are numbers from 0."""
    nothing, n_rows = np.zeros(0, np.uint32), len(codes)
    counts = np.zeros(n_rows + 1, np.uint64), nothing, nothing.view(np.float32)
    ids = np.array([texts, np.full(n_rows, -1) if groups is None else groups]) + 1
    return Examples(*counts, None, np.asarray(codes, np.int32), np.ones(n_rows), *mix64(ids.astype(np.uint64)))


def dataset_of(examples, n_shards=1):
    parts = [examples.take(np.arange(first, examples.n_rows, n_shards)) for first in range(n_shards)]
    return LocalDataset(
        Shards(parts, 1, is_on_disk=n_shards > 1, n_threads=1),
        None,
        None,
        sum(len(part.data) for part in parts),
        1,
        Budget(*[10**9] * 4),
    )
