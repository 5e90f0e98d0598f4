"""`--max-size`, `--tune` and `--precision`."""

import io
import warnings
from contextlib import redirect_stderr

import fasttext
import numpy as np
import pyarrow as pa

import fastml
from benchmarks.compare.commands import FASTTEXT, TOKENS, prepared, write_lines
from benchmarks.compare.data import LARGE_SETS, Data
from benchmarks.compare.label_sets import read_sets
from benchmarks.compare.measure import THREADS, timed, timed_once
from benchmarks.compare.report import Table, at_least, at_most, duration
from benchmarks.suites.corpus import CorpusSpec, batches

_SIZE = 2_000_000
_N_SEEDS, _NEW_ROWS = 20, 1_000_000


def small_models(data: Data) -> Table:
    table = Table(
        "Small models",
        "`max_size` of 2 MB, compared with fastText's `quantize` with retraining. fastText has the hyperparameters of "
        "the train command's table, and the largest `cutoff` that fits. Its time is for training and quantising.",
        ["Data", "Full model", "At 2 MB", "Size", "Time", "fastText's accuracy", "Size", "Time", "At 200 kB"],
    )
    for name in LARGE_SETS:
        (train, test), path = data.splits(name), data.scratch / "small.model"
        whole, tiny = (fastml.TextClassifier(max_size=size).fit(*train).score(*test) for size in (None, _SIZE // 10))
        seconds, model = timed(fastml.TextClassifier(max_size=_SIZE).fit, *train)
        model.save(path)
        accuracy = model.score(*test)
        peer_accuracy, peer_size, peer_seconds = _quantised_fasttext(data, name)
        table.add(
            *(name, f"{whole:.4f}", at_least(accuracy, whole - 0.01, "{:.4f}")),
            *(at_most(path.stat().st_size / 1e6, _SIZE / 1e6, "{:.3f} MB"), duration(seconds)),
            *(at_most(peer_accuracy, accuracy, "{:.4f}"), f"{peer_size / 1e6:.3f} MB", duration(peer_seconds)),
            f"{tiny:.4f}",
        )
    return table


def _quantised_fasttext(data: Data, name: str) -> tuple[float, int, float]:
    """The accuracy, the bytes and the seconds. The cutoff is scaled until the file just fits."""
    files = [
        str(write_lines(data.scratch / f"{part}.txt", split, "__label__{} {}\n".format))
        for part, split in zip(("train", "test"), prepared(data.splits(name), TOKENS[name]), strict=True)
    ]
    whole, small = data.scratch / "fasttext.bin", data.scratch / "fasttext.ftz"
    training = timed_once(lambda: fasttext.train_supervised(files[0], thread=THREADS, verbose=0, **FASTTEXT[name]))
    training.result.save_model(str(whole))
    cutoff, size = 80_000, 0
    while not 0.95 * _SIZE < size <= _SIZE:
        cutoff = int(cutoff * 0.985 * _SIZE / size) if size else cutoff
        with redirect_stderr(io.StringIO()):  # Loading prints a notice about an old interface.
            model = fasttext.load_model(str(whole))
        options = {"qnorm": True, "cutoff": cutoff, "retrain": True, "thread": THREADS, "verbose": 0}
        options |= {key: FASTTEXT[name][key] for key in ("lr", "epoch")}  # A saved model has lost them.
        quantising = timed_once(lambda model=model, options=options: model.quantize(files[0], **options))
        model.save_model(str(small))
        size = small.stat().st_size
        if data.every > 1:  # A trial may have too few words to fill the size.
            break
    return model.test(files[1])[1], size, training.seconds + quantising.seconds


def tuning(data: Data) -> Table:
    table = Table(
        "Tuning",
        "`fit` with `tune=True`, compared with a plain `fit`. The score is accuracy or, for label sets, micro-F1, on "
        "the test file.",
        ["Data", "Trials", "Chosen", "Defaults' score", "Tuned score", "Plain fit", "Tuned fit", "Ratio"],
    )
    sets = {name: data.splits(name) for name in (*LARGE_SETS, "sms", "languages")}
    for name, suffix in ("goemotions", "tsv"), ("cooking", "txt"):
        sets[name] = [read_sets(data.folder / name / f"{part}.{suffix}.bz2") for part in ("train", "test")]
    for name, (train, test) in sets.items():
        fastml.TextClassifier().fit(*train)
        plain, tuned = (timed(fastml.TextClassifier(tune=tune).fit, *train) for tune in (False, True))
        score, found = plain.result.score(*test), tuned.result.tuning_
        table.add(
            *(name, found.n_trials, ", ".join(f"`{key}={x}`" for key, x in found.params.items()) or "the defaults"),
            *(f"{score:.4f}", at_least(tuned.result.score(*test), score - 0.002, "{:.4f}")),
            *(duration(plain.seconds), duration(tuned.seconds), at_most(tuned.seconds / plain.seconds, 30, "{:.0f}x")),
        )
    return table


def precision(data: Data) -> Table:
    table = Table(
        "Precision thresholds",
        f"Generated texts of about 24 words, of which 1% are positive. Each of {_N_SEEDS} seeds draws its own training "
        f"rows. Precision and recall are on {_NEW_ROWS:,} new rows, as means over the seeds. Assured counts the seeds "
        "whose threshold has the guarantee, and the others use the fallback. Met counts those that reach the target "
        "on the new rows.",
        ["Rows", "Target", "Assured", "Met", "Precision", "Recall", "Reported recall", "Without a threshold"],
    )
    for n_rows, signal, wanted in (20_000, 0.6, 0.9), (200_000, 0.5, 0.9), (400_000, 0.8, 0.99):
        spec, results = CorpusSpec(mean_words=24, topical_share=signal, imbalance=np.log2(99)), []
        new = pa.concat_tables(batches(_NEW_ROWS // data.every, spec, seed=_N_SEEDS))
        for seed in range(_N_SEEDS):
            rows = pa.concat_tables(batches(n_rows // data.every, spec, seed))
            with warnings.catch_warnings(action="ignore"):
                model = fastml.TextClassifier(precision={1: wanted}, random_state=seed).fit(rows["text"], rows["label"])
            threshold, probabilities = model.guards_[1], model.predict_proba(new["text"])
            own, plain = (
                _scores(new, predicted) for predicted in (model.decide(probabilities) == 1, probabilities[:, 1] > 0.5)
            )
            results.append([threshold.is_assured, own[0] >= wanted, *own, threshold.recall, *plain])
        (n_assured, n_met), means = np.sum(results, axis=0)[:2], np.mean(results, axis=0)[2:]
        table.add(
            *(f"{n_rows:,}", wanted, f"{n_assured:.0f}", at_least(n_met, 18, "{:.0f}")),
            *(f"{mean:.3f}" for mean in means[:3]),
            "precision {:.3f}, recall {:.3f}".format(*means[3:]),
        )
    return table


def _scores(rows: pa.Table, is_predicted: np.ndarray) -> list[float]:
    """Precision and recall. Precision is 0 if nothing is predicted."""
    is_true = rows["label"].to_numpy() == 1
    return [is_true[is_predicted].sum() / max(is_predicted.sum(), 1), is_predicted[is_true].mean()]
