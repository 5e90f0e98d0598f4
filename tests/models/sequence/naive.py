"""Naive references for the sequence models, and test data."""

import bz2
import itertools

import numpy as np


def random_tables(n_states, n_symbols, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.dirichlet(np.ones(n), size) for n, size in [(n_states, None), (n_states, n_states), (n_symbols, n_states)]
    ]


def path_probabilities(start, transitions, emissions, symbols):
    """p(path, symbols) for every path. None is not observed."""
    return {
        path: start[path[0]]
        * np.prod([transitions[i, j] for i, j in itertools.pairwise(path)])
        * np.prod([emissions[i, k] for i, k in zip(path, symbols, strict=True) if k is not None])
        for path in itertools.product(range(len(start)), repeat=len(symbols))
    }


def viterbi(start, transitions, emissions):
    scores, pointers = start + emissions[0], []
    for row in emissions[1:]:
        pointers.append((scores[:, None] + transitions).argmax(axis=0))
        scores = (scores[:, None] + transitions).max(axis=0) + row
    path = [scores.argmax()]
    for back in pointers[::-1]:
        path.append(back[path[-1]])
    return path[::-1]


def averaged_perceptron(rows, tags, n_tags, n_epochs, margin, segment_length):
    """The averaged feature and transition weights, for dense rows. The last transition row is for the start."""
    weights, transitions = np.zeros((rows[0].shape[1], n_tags)), np.zeros((n_tags + 1, n_tags))
    history = []
    for X, y in list(zip(rows, tags, strict=True)) * n_epochs:
        for first in range(0, len(y), segment_length):
            own, true, entry = (
                X[first : first + segment_length],
                y[first : first + segment_length],
                y[first - 1] if first else -1,
            )
            predicted = viterbi(transitions[entry], transitions[:-1], own @ weights - margin * np.eye(n_tags)[true])
            for path, sign in (true, 1), (predicted, -1):
                weights = weights + sign * own.T @ np.eye(n_tags)[path]
                transitions = transitions.copy()
                np.add.at(transitions, ([entry, *path[:-1]], path), sign)
            history.append((weights, transitions))
    return [np.mean(tables, axis=0) for tables in zip(*history, strict=True)]


def class_bigrams(pairs, groups):
    members = np.array([np.isin(np.arange(len(pairs)), group) for group in groups], float)
    return members @ pairs @ members.T, members


def mutual_information(pairs, groups, frequencies=None):
    """Between adjacent groups of words. The marginals come from `frequencies`, or else from the bigrams."""
    table, members = class_bigrams(pairs, groups)
    left, right = (table.sum(1), table.sum(0)) if frequencies is None else [members @ frequencies] * 2
    ratios = table * pairs.sum() / np.maximum(np.outer(left, right), 1)
    return (table * np.log(np.where(table > 0, ratios, 1))).sum() / pairs.sum()


def best_merge(pairs, groups, frequencies):
    options = (
        [*(group for group in groups if group not in (a, b)), sorted(a + b)]
        for a, b in itertools.combinations(groups, 2)
    )
    return max(options, key=lambda merged: mutual_information(pairs, merged, frequencies))


def greedy_groups(pairs, frequencies, n_classes):
    groups = []
    for word in range(len(pairs)):
        groups.append([word])
        groups = best_merge(pairs, groups, frequencies) if len(groups) > n_classes else groups
    return sorted(groups)


def tagged_sentences(n_sentences, length=12, seed=0):
    """Synthetic words whose suffix determines their tag. A quarter have none, and need the previous tag."""
    rng, endings = np.random.default_rng(seed), ["ing", "ed", "ly", "ous"]
    tags = (rng.integers(4, size=(n_sentences, 1)) + np.arange(length)) % 4
    stems, is_bare = rng.zipf(1.3, tags.shape), rng.random(tags.shape) < 0.25
    words = np.char.add(np.char.add("w", stems.astype(str)), np.where(is_bare, "", np.array(endings)[tags]))
    return words.tolist(), np.array(["GERUND", "PAST", "ADVERB", "ADJECTIVE"])[tags].tolist()


def treebank(folder, part):
    text = bz2.decompress((folder / "ewt" / f"{part}.tsv.bz2").read_bytes()).decode()
    columns = [
        zip(*(line.split("\t") for line in block.split("\n")), strict=True) for block in text.strip().split("\n\n")
    ]
    return tuple(zip(*columns, strict=True))
