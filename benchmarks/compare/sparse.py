"""`fastml train` on svmlight files, against Vowpal Wabbit: whole processes, from a plain file to a saved model."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import Usage, fastml_test, fastml_train, run_python
from benchmarks.compare.report import Table, at_least, at_most, duration, speed_up

_ROWS, _TEST_ROWS, _ROWS_IN_A_PART, _ROW_LENGTH, _COLUMNS = 10_000_000, 400_000, 500_000, 15, 1_000_000
_VOWPAL_WABBIT = "--loss_function logistic -b 22"


def _words(n_rows: int, rng: np.random.Generator) -> tuple[csr_array, np.ndarray]:
    """Columns of 0 and 1, whose frequencies follow Zipf's law."""
    fixed = np.random.default_rng(0)
    columns = fixed.permutation(_COLUMNS)[(_COLUMNS ** rng.random(n_rows * _ROW_LENGTH)).astype(int) - 1]
    X = csr_array((np.ones(len(columns)), columns, np.arange(n_rows + 1) * _ROW_LENGTH), (n_rows, _COLUMNS))
    X.sum_duplicates()
    return X.sign(), X.sign() @ fixed.normal(0, 0.5, _COLUMNS)


def _measurements(n_rows: int, rng: np.random.Generator) -> tuple[csr_array, np.ndarray]:
    """Dense columns that are signed, correlated and unscaled."""
    fixed, n = np.random.default_rng(0), _ROW_LENGTH
    plain = rng.normal(size=(n_rows, n)) @ (np.eye(n) + fixed.normal(0, 0.5, (n, n)))
    table = (plain + fixed.normal(0, 3, n)) * 10 ** fixed.uniform(-2, 3, n)
    return csr_array(table.round(4)), plain @ fixed.normal(0, 0.3, n)


def train(data: Data) -> Table:
    table = Table(
        "Training on svmlight files",
        f"Whole processes with no flags, on generated rows of {_ROW_LENGTH} entries: words, out of a million binary "
        "columns, or measurements, which are signed, correlated and unscaled. Vowpal Wabbit reads the same rows in its "
        f"own format, once, with `{_VOWPAL_WABBIT}`. Each time is the better of two runs. "
        f"Log loss is on {_TEST_ROWS:,} more rows.",
        [
            "Data",
            "Rows",
            "Score",
            "Peer's score",
            "Peak memory",
            "fastml",
            "Peer",
            "Speed-up",
            "Ratio to a tenth of the rows",
        ],
    )
    model, public = data.scratch / "sparse.model", data.folder / "svmlight"
    usage = fastml_train(public / "a9a.bz2", model)
    accuracy = at_least(fastml_test(model, public / "a9a.t.bz2")["accuracy"], 0.845, "{:.4f}")
    table.add("a9a, accuracy", "32,561", accuracy, "", f"{usage.peak_mb:,.0f} MB", duration(usage.seconds), "", "", "")

    for name, make in {"words": _words, "measurements": _measurements}.items():
        n_rows = _ROWS // data.every
        test, labels = _write(make, _TEST_ROWS // data.every, data.scratch / "test.svm", seed=1)
        tenth = fastml_train(_write(make, n_rows // 10, data.scratch / "train.svm")[0], model)
        file, _ = _write(make, n_rows, data.scratch / "train.svm")
        usage = _best_of_two("-m", "fastml", "train", file, "-o", model)
        peer_seconds, peer_loss = _vowpal_wabbit(file, test, labels)
        table.add(
            f"{name}, log loss",
            f"{n_rows:,}",
            at_most(fastml_test(model, test)["log_loss"], peer_loss, "{:.5f}"),
            f"{peer_loss:.5f}",
            f"{usage.peak_mb:,.0f} MB",
            *map(duration, (usage.seconds, peer_seconds)),
            speed_up(usage.seconds, peer_seconds, 2),
            at_most(usage.seconds / tenth.seconds, 12, "{:.1f}x"),
        )
    return table


def _write(make: Callable, n_rows: int, path: Path, seed: int = 2) -> tuple[Path, np.ndarray]:
    """Write the rows in both formats, and return their labels."""
    rng, part, labels = np.random.default_rng(seed), path.with_suffix(".part"), []
    with path.open("wb") as own, path.with_suffix(".vw").open("wb") as peers:
        for size in np.diff([*range(0, n_rows, _ROWS_IN_A_PART), n_rows]):
            X, logits = make(size, rng)
            labels.append(np.where(rng.random(size) < expit(logits), 1, -1))
            fastml.write_svmlight(part, X, labels[-1], zero_based=False)
            own.write(content := part.read_bytes())
            peers.writelines(line.replace(b" ", b" | ", 1) for line in content.splitlines(keepends=True))
    return path, np.concatenate(labels)


def _best_of_two(*arguments: object) -> Usage:
    os.sync()  # Or the system would still be writing the files out.
    return min(run_python(*arguments), run_python(*arguments))


def _vowpal_wabbit(train: Path, test: Path, labels: np.ndarray) -> tuple[float, float]:
    program, model, logits = ("-m", "vowpalwabbit", "--quiet"), train.with_name("vw.model"), train.with_name("vw.out")
    usage = _best_of_two(*program, "-d", train.with_suffix(".vw"), "-f", model, *_VOWPAL_WABBIT.split())
    run_python(*program, "-d", test.with_suffix(".vw"), "-i", model, "--testonly", "-p", logits)
    return usage.seconds, float(np.logaddexp(0, -labels * np.loadtxt(logits)).mean())
