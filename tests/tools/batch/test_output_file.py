"""The output appears whole or not at all, and replaces nothing that the job needs."""

import errno
import os
import resource
from pathlib import Path

import pytest

import fastml
from fastml import predict_file
from fastml.training.tasks.classification import ClassHead

OUTPUTS = ["a.csv", "a.jsonl.gz", "a.parquet"]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def many_small_batches(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.setattr("fastml.tools.input_chunks.MAX_BATCH_SCORES", 3000)
    monkeypatch.setattr("fastml.io.writers._GROUP_ROWS", 1)
    Path("in.csv").write_text("id,text\n" + "".join(f"{row},wet\n" for row in range(5000)))


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_late_failure_leaves_the_old_file(model, output, error, monkeypatch):
    calls = iter(range(99))

    def decide(_, probabilities):
        if next(calls) == 3:
            raise error
        return probabilities.argmax(axis=1)

    monkeypatch.setattr(ClassHead, "decide", decide)
    Path(output).write_text("old")
    before = files()
    with pytest.raises(error):
        predict_file(model, "in.csv", output)
    assert files() == before


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_disk_that_takes_no_more_leaves_nothing(model, output):
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=output) as caught:
            predict_file(model, "in.csv", output, keep="id")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert files() == before


@pytest.mark.parametrize(
    ("path", "output", "message"),
    [
        ("in.csv", "in.csv", "is the input"),
        ("in.csv", "link.csv", "is the input"),
        ("in.csv", "twin.csv", "is the input"),
        ("in.csv", "model.csv", "is a model"),
        (".", "a.csv", "each file counts as a text"),
        ("in.csv", "a.xlsx", r"must end in \.parquet"),
        ("in.csv", "a.parquet.gz", r"Leave out \.gz"),
    ],
)
def test_outputs_that_are_refused(model, path, output, message):
    model.save("model.csv")
    Path("link.csv").symlink_to("in.csv")
    os.link("in.csv", "twin.csv")
    before = files()
    with pytest.raises(ValueError, match=message):
        predict_file("model.csv", path, output)
    assert files() == before


@pytest.mark.parametrize("options", [{"top": 0}, {"min_confidence": 90}, {"min_confidence": float("nan")}, {"keep": 1}])
def test_bad_options_are_named(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        predict_file(model, "in.csv", "a.csv", **options)
    assert not Path("a.csv").exists()


def test_models_that_cannot_read_files():
    with pytest.raises(fastml.NotFittedError):
        predict_file(fastml.TextClassifier(), "in.csv", "a.csv")
    with pytest.raises(ValueError, match="Ridge"):
        predict_file(fastml.Ridge(), "in.csv", "a.csv")
