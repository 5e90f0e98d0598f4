"""The vocabulary of all partitions. No one worker could hold every key, so each range of keys is counted apart."""

from fastml.features import vocabulary
from fastml.runtime.dask.shuffle import shuffle
from fastml.runtime.executor import Executor, Remote
from fastml.training.examples import Examples

_KEYS_IN_A_RANGE = 2**15


def common_keys(
    executor: Executor, partitions: list[Remote], n_entries: int, min_df: int, max_features: int, unigram_boost: int
) -> Remote:
    """The `FrequentKeys` that one machine would find."""
    n_reducers = min(len(partitions), n_entries // (64 * _KEYS_IN_A_RANGE) + 1)
    n_each = min(n_entries // _KEYS_IN_A_RANGE, vocabulary.MAX_PARTITIONS) // n_reducers + 1
    runs = executor.map(_key_runs, partitions, n_reducers * n_each)
    ranges = shuffle(executor, runs, range(n_reducers), _split_runs, _joined_runs, n_each)
    found = executor.map(vocabulary.most_frequent_keys, ranges, min_df, max_features, unigram_boost, 1, n_reducers)
    return executor.reduce(_merge_keys, found, max_features, unigram_boost, fan_in=16)


def _key_runs(partition: list[Examples], n_ranges: int) -> list[vocabulary.PartitionedKeys]:
    return [vocabulary.partition_keys([part.counts for part in partition], 1, n_ranges)]


def _split_runs(
    runs: list[vocabulary.PartitionedKeys], _: int, ways: list[range], n_each: int
) -> list[list[vocabulary.PartitionedKeys]]:
    def part_for(run: vocabulary.PartitionedKeys, way: range) -> vocabulary.PartitionedKeys:
        offsets = run.offsets[(way.start - ways[0].start) * n_each : (way.stop - ways[0].start) * n_each + 1]
        return vocabulary.PartitionedKeys(run.keys[offsets[0] : offsets[-1]], offsets - offsets[0])

    return [[part_for(run, way) for run in runs] for way in ways]


def _joined_runs(*parts: list[vocabulary.PartitionedKeys]) -> list[vocabulary.PartitionedKeys]:
    return [run for runs in parts for run in runs]


def _merge_keys(max_features: int, unigram_boost: int, *parts: vocabulary.FrequentKeys) -> vocabulary.FrequentKeys:
    return vocabulary.merge_frequent_keys(parts, max_features, unigram_boost)
