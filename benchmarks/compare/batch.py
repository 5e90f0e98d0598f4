"""`fastml predict` against fastText: whole processes, from a file of short texts to one label for each."""

import csv
import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import fasttext
import numpy as np

import fastml
from benchmarks.compare.data import Data
from benchmarks.compare.measure import THREADS, best_of_several, run_program, run_python
from benchmarks.compare.report import Table, at_most, duration, speed_up

_MILLION = 10**6
# A small `dim` and few buckets are fastText at its fastest. Word pairs bring its accuracy closer, and cost time.
_FASTTEXT = {"dim": 5, "lr": 1.0, "epoch": 50, "bucket": 200_000, "thread": 1, "verbose": 0}
# The module's own `predict` adds checks in Python around this call.
_BATCH_CALL = """
import sys, fasttext
model = fasttext.load_model(sys.argv[1]).f
with open(sys.argv[2], encoding="utf-8") as file:
    while lines := file.readlines(2**18):
        sys.stdout.write("".join([label + "\\n" for [label] in model.multilinePredict(lines, 1, 0.0, "strict")[0]]))
"""


def million_rows(data: Data) -> Table:
    table = Table(
        "A million short rows",
        "Whole processes, from plain lines to one label for each, which is discarded. The lines are drawn from the "
        "test file of sms. fastText's are lower-cased and tokenised beforehand, outside the timing, and it predicts "
        "on one thread only. Its command is timed if it is on the PATH, as from Debian's package `fasttext`.",
        ["Program", "Accuracy", "Threads", "Peak memory", "Time", "fastml's speed-up", "On one thread"],
    )
    train, test = data.splits("sms")
    model, n_rows = _trained(data), _MILLION // data.every
    lines = _write_lines(data.scratch / "rows.txt", test.texts, n_rows)
    ours = {}
    for n_threads in THREADS, 1:
        ours[n_threads] = usage = best_of_several(partial(_predict, model, lines, "--threads", n_threads))
        accuracy = f"{fastml.load(model).score(*test):.4f}"
        table.add("fastml", accuracy, n_threads, f"{usage.peak_mb:,.0f} MB", duration(usage.seconds), "", "")

    training, testing = data.scratch / "train.txt", data.scratch / "test.txt"
    for path, (texts, labels) in (training, train), (testing, test):
        path.write_text("".join(map("__label__{} {}\n".format, labels, map(_tokenised, texts))), "utf-8")
    _write_lines(lines, list(map(_tokenised, test.texts)), n_rows)
    for features, n_words in ("word pairs", 2), ("words", 1):
        peer = fasttext.train_supervised(str(training), wordNgrams=n_words, **_FASTTEXT)
        peer.save_model(str(saved := data.scratch / "fasttext.model"))
        programs = {"module": [sys.executable, "-c", _BATCH_CALL], "command": [shutil.which("fasttext"), "predict"]}
        for name, program in programs.items():
            if program[0]:
                usage = best_of_several(partial(run_program, *program, saved, lines))
                cells = f"{peer.test(str(testing))[1]:.4f}", 1, f"{usage.peak_mb:,.0f} MB", duration(usage.seconds)
                ratios = speed_up(ours[THREADS].seconds, usage.seconds, 2), f"{usage.seconds / ours[1].seconds:.1f}x"
                table.add(f"fastText's {name}, {features}", *cells, *ratios)
    return table


def constant_memory(data: Data) -> Table:
    table = Table(
        "Ten million short rows",
        "`fastml predict` on such rows, as plain lines or as a CSV file with ids. The target is at most 25% more "
        "memory for ten times the rows.",
        ["Input", "Output", "1 million: time", "Peak memory", "10 million: time", "Peak memory"],
    )
    model, texts = _trained(data), data.splits("sms")[1].texts
    sizes = [factor * _MILLION // data.every for factor in (1, 10)]
    kinds = [("txt", _write_lines, [None]), ("csv", _write_csv, ["csv", "jsonl", "parquet"])]
    for suffix, write, outputs in kinds:
        files = [write(data.scratch / f"{n_rows}.{suffix}", texts, n_rows) for n_rows in sizes]
        for output in outputs:
            options = ("--keep", "id", "-o", data.scratch / f"answers.{output}") if output else ()
            few, many = (_predict(model, file, *options) for file in files)
            cells = duration(few.seconds), f"{few.peak_mb:,.0f} MB", duration(many.seconds)
            peak = at_most(many.peak_mb, 1.25 * few.peak_mb, "{:,.0f} MB")
            table.add(f".{suffix}", f".{output}" if output else "labels", *cells, peak)
        for file in files:
            file.unlink()
    return table


def _trained(data: Data) -> Path:
    fastml.TextClassifier().fit(*data.splits("sms")[0]).save(model := data.scratch / "sms.model")
    _predict(model, _write_lines(data.scratch / "few.txt", ["warm"], 2))
    return model


_predict = partial(run_python, "-m", "fastml", "predict")


def _tokenised(text: str) -> str:
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def _sampled(texts: list[str], n_rows: int) -> Iterator[str]:
    picks = np.random.default_rng(0).integers(len(texts), size=n_rows)
    return chain.from_iterable(np.array(texts, object)[part].tolist() for part in np.array_split(picks, 100))


def _write_lines(path: Path, texts: list[str], n_rows: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_sampled([f"{text}\n" for text in texts], n_rows))
    return path


def _write_csv(path: Path, texts: list[str], n_rows: int) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([("id", "text")], enumerate(_sampled(texts, n_rows))))
    return path
