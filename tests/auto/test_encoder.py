"""Text models with an encoder, and those that are distilled from them."""

import bz2
import io
import shutil
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import TextClassifier, TextRegressor
from fastml.cli.main import run
from fastml.features.encoder.sentence_encoder import SentenceEncoder
from fastml.training import distillation
from tests.features.encoder import toy

ROWS, NEW, POOL = toy.texts_and_labels(30), toy.texts_and_labels(300, 1), toy.texts_and_labels(600, 2)[0]
TASKS = {
    "classes": (TextClassifier, lambda labels: labels),
    "sets": (TextClassifier, lambda labels: [[label, "fun"] if label != "law" else [label] for label in labels]),
    "numbers": (TextRegressor, lambda labels: 10.0 * (labels == "food") + (labels == "law")),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return toy.write_folder(tmp_path_factory.mktemp("encoder") / "toy")


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("task", TASKS)
def test_it_learns_words_that_it_has_not_seen_and_so_does_its_student(task, folder, monkeypatch):
    kind, targets = TASKS[task]
    plain, model = (kind(encoder=encoder).fit(ROWS[0], targets(ROWS[1])) for encoder in (None, folder))
    student = saved(kind(encoder=folder).fit(ROWS[0], targets(ROWS[1]), distill=POOL))
    assert plain.score(NEW[0], targets(NEW[1])) < 0.9 < model.score(NEW[0], targets(NEW[1]))
    content = saved(model)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert fastml.load(student).score(NEW[0], targets(NEW[1])) > 0.9
    with pytest.raises(ImportError, match=r"\[encoder\]"):
        fastml.load(content)


def test_the_file_holds_the_encoder(folder, tmp_path):
    model = TextClassifier(encoder=shutil.copytree(folder, tmp_path / "copy")).fit(*ROWS)
    shutil.rmtree(tmp_path / "copy")
    loaded = fastml.load(saved(model))
    assert_array_equal(loaded.predict_proba(NEW[0]), model.predict_proba(NEW[0]))
    assert_allclose(fastml.load(saved(model)).predict_proba(NEW[0][5:6]), model.predict_proba(NEW[0])[5:6], atol=1e-5)


def test_a_file_whose_encoder_was_swapped_is_refused(folder):
    model = TextClassifier(encoder=folder).fit(*ROWS)
    encoder = model.model_.featurizer.encoder
    encoder.files = encoder.files._replace(graph=toy.with_external_data().SerializeToString())
    with pytest.raises(fastml.ModelFileError, match="external files"):
        fastml.load(saved(model))


@pytest.mark.filterwarnings("ignore:Training has")
def test_threads_disk_files_and_dask_agree_and_encode_each_text_once(folder, in_process, tmp_path, monkeypatch):
    frame = pd.DataFrame(dict(zip(["text", "label"], toy.texts_and_labels(1200), strict=True)))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    encoded, run_batch = [], SentenceEncoder._run
    monkeypatch.setattr(SentenceEncoder, "_run", lambda self, tokens: encoded.extend(tokens) or run_batch(self, tokens))
    model = TextClassifier(encoder=folder, n_jobs=1).fit(frame.text, frame.label)
    assert len(encoded) == frame.text.nunique() + 1  # And the probe that gives the dimensions.
    expected, remote = model.predict_proba(NEW[0]), dd.from_pandas(frame, 3)
    assert_array_equal(model.set_params(n_jobs=3).fit(frame.text, frame.label).predict_proba(NEW[0]), expected)
    for fit in (
        lambda: model.fit_file(tmp_path / "rows.csv"),
        lambda: model.fit(remote.text, remote.label, valid=NEW),
        lambda: model.set_params(memory="1MB").fit(frame.text, frame.label),
    ):
        assert_allclose(fit().predict_proba(NEW[0]), expected, atol=0.05)


def test_the_words_and_the_encoders_share_add_up_to_the_prediction(folder):
    model = TextRegressor(encoder=folder).fit(ROWS[0], TASKS["numbers"][1](ROWS[1]))
    (first, second), texts = (dict(model.explain(text)) for text in ROWS[0][:2]), ROWS[0][:2]
    assert first.keys() == {*texts[0].split(), "(encoder)"}
    assert sum(first.values()) - sum(second.values()) == pytest.approx(np.subtract(*model.predict(texts)), rel=1e-4)


def test_tuning_turns_the_encoder_on(folder):
    texts, labels = toy.texts_and_labels(600)
    model = TextClassifier(encoder=folder, encoder_weight=0, tune=True).fit([text.split()[0] for text in texts], labels)
    assert model.tuning_.params["encoder_weight"] > 0


def test_the_encoder_sees_no_long_number(folder, monkeypatch):
    seen, tokenize = [], SentenceEncoder._tokenize
    monkeypatch.setattr(SentenceEncoder, "_tokenize", lambda self, text: seen.append(text) or tokenize(self, text))
    TextClassifier(encoder=folder).fit({"a": ["pin 4821", *ROWS[0][1:]], "b": ["room 12", *ROWS[0][1:]]}, ROWS[1])
    assert "pin 0000\nroom 12" in seen


def test_scores_of_a_student_come_from_rows_that_no_model_saw(folder, monkeypatch):
    texts, labels = toy.texts_and_labels(200)
    labels = np.random.default_rng(0).permutation(labels)  # Only a leak could score above chance.
    pool = [*POOL, *POOL, *[""] * 500, *texts, *map(str.upper, texts)]
    model = TextClassifier(encoder=folder, C=100).fit(texts, labels, distill=pool)
    assert 35 <= model.held_out_.examples <= 55
    assert model.held_out_.accuracy < 0.55
    assert model.predict_proba(NEW[0]).max(axis=1).mean() < 0.55
    assert model.n_examples_ <= 200 + 2 * len(POOL)
    assert model.repeats_ is None


@pytest.mark.parametrize("n_rows", [159, 160])
def test_a_quarter_is_held_out_whatever_the_class_sizes(n_rows):
    labels = fastml.core.labels.Labels(list(range(40)), np.arange(n_rows, dtype=np.int32) % 40)
    batch = distillation.HashedBatch(None, labels, None, None, np.zeros(n_rows, np.uint64))
    assert distillation._held_out([batch], np.arange(n_rows), np.random.default_rng(0)).sum() == 40


def test_held_out_rows_leave_every_label_and_whole_groups():
    rng = np.random.default_rng(0)
    codes, groups, clusters = rng.integers(30, size=120), rng.integers(1, 60, size=120), rng.integers(900, size=120)
    labels = fastml.core.labels.Labels(list(range(30)), codes.astype(np.int32))
    batch = distillation.HashedBatch(None, labels, None, None, groups.astype(np.uint64))
    is_held = distillation._held_out([batch], clusters, rng)
    assert set(codes[~is_held]) == set(codes)
    for ids in groups, clusters:
        assert not set(ids[is_held]) & set(ids[~is_held])


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"classifier": fastml.LinearSVC()}, {}, "only with the built-in"),
        ({"max_size": "1MB"}, {}, "holds its whole encoder"),
        ({"encoder": None}, {"distill": POOL}, "needs `encoder`"),
        ({"precision": {"law": 0.9}}, {"distill": POOL}, "nor with `precision`"),
        ({}, {"distill": ROWS[0]}, "no texts to distil on"),
        ({}, {"distill": POOL, "valid": ROWS}, "needs 8 rows that training lacks"),
        ({}, {"distill": []}, "no texts to distil on"),
    ],
)
def test_mistakes(params, arguments, message, folder):
    with pytest.raises(ValueError, match=message):
        TextClassifier(**{"encoder": folder} | params).fit(*ROWS, **arguments)


def test_the_commands(folder, tmp_path, monkeypatch, capsys):
    def output(line):
        assert run(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"body": ROWS[0], "topic": ROWS[1]}).to_csv("rows.csv", index=False)
    (tmp_path / "pool.txt").write_text("\n".join(POOL))
    assert "try --encoder" in output("train rows.csv -o plain")
    summary = output(f"train rows.csv -o big --encoder {folder}")
    assert ("12 dimensions from 'toy'" in summary, "try --encoder" in summary) == (True, False)
    assert output(f"explain big {toy.WORDS[5]}").splitlines()[-1].startswith("(encoder)")
    assert "accuracy" in output("test big rows.csv --report page.html")
    assert "encoder's model labelled" in output(
        f"train rows.csv -o small --encoder {folder} --distill pool.txt --max-size 20kB"
    )
    assert (tmp_path / "small").stat().st_size <= 20_000


def test_minilm_learns_intents_from_ten_rows_a_class(data_dir):
    """It downloads the encoder, like the public data an input that a plain `make test` does without."""

    def rows(name):
        lines = bz2.decompress((data_dir / "banking77" / name).read_bytes()).decode().splitlines()[1:]
        labels, texts = zip(*(line.split("\t") for line in lines), strict=True)
        return np.array(texts), np.array(labels)

    (texts, labels), (new, truth) = rows("train_10.tsv.bz2"), (column[::6] for column in rows("test.tsv.bz2"))
    model = TextClassifier(encoder="Xenova/all-MiniLM-L6-v2").fit(texts, labels)
    probabilities = model.predict_proba(new)
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == truth) > 0.83
    fresh = fastml.load(saved(model))
    assert_allclose([fresh.predict_proba([text])[0] for text in new[:40]], probabilities[:40], atol=1e-4)
