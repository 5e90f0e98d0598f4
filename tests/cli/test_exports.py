"""Files as other tools export them, through the commands."""

import json

import pandas as pd
import pytest

import fastml

TEXTS = ["charged twice", "app crashes"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(*labels, header="text,label"):
    return f"{header}\n" + "".join(f"{TEXTS[at % 2]} {at},{label}\n" for at, label in enumerate(labels * 12))


def scores(command, *arguments, **options):
    result = command("test", "m", *arguments, "--json", **options)
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (("0", "1"), ("0.0", "1.0"), [0, 1]),
        (("False", "True"), ("false", "TRUE"), [False, True]),
        (("-1.0", "1e+05"), ("-1", "100000"), [-1.0, 1e5]),
    ],
)
def test_spellings_match_across_files_and_commands(command, write, first, second, values):
    paths = write("a.csv", table(*first)), write("b.csv", table(*second))
    assert command("train", *paths, "-o", "m").err == ""
    assert (model := fastml.load("m")).classes_.tolist() == list(first)
    assert scores(command, "b.csv")["accuracy"] == model.score(TEXTS, values) == model.score(TEXTS, second) == 1
    assert fastml.TextClassifier().fit(TEXTS, values).score(TEXTS, first) == 1


def test_other_numbers_stay_apart(write):
    labels = ["007", "1.1", "1.10", "7"]
    assert fastml.TextClassifier().fit_file(write("a.csv", table(*labels))).classes_.tolist() == labels


def test_a_set_counts_two_spellings_once(write):
    clean, mixed = (write(f"{n}.csv", table(cell, "2")) for n, cell in enumerate(["1;3", "1;3;1.0"]))
    models = [fastml.TextClassifier().fit_file(path, label_separator=";") for path in (clean, mixed)]
    assert (models[0].predict_proba(TEXTS) == models[1].predict_proba(TEXTS)).all()


def test_a_model_with_both_spellings_keeps_them(command, write):
    with pytest.warns(UserWarning, match="look alike"):
        fastml.TextClassifier().fit(TEXTS, ["1", "1.0"]).save("m")
    assert scores(command, write("a.csv", table("1", "1.0")))["accuracy"] == 1


def test_no_known_label_is_an_error_that_shows_both_spellings(command, write):
    command("train", write("a.csv", table("billing", "bug")), "-o", "m")
    message = "such as 'BILLING', 'BUG', and the model such as 'billing', 'bug'"
    for arguments in ("test", "m"), ("train", "a.csv", "-o", "other", "--valid"):
        result = command(*arguments, write("b.csv", table("BILLING", "BUG")))
        assert (result.status, message in result.err) == (1, True)
    with pytest.raises(ValueError, match=message):
        fastml.load("m").score(TEXTS, ["BILLING", "BUG"])


def test_the_remedies_work_and_the_model_remembers_them(command, write):
    write("a.csv", table("a", "b", "a|b", "N/A"))
    assert "--label-separator '|'" in command("train", "a.csv", "-o", "m").err
    assert "--missing N/A" in command("train", "a.csv", "-o", "m", "--label-separator", "|").err
    result = command("train", "a.csv", "-o", "m", "--label-separator", "|", "--missing", "N/A", "--valid", "a.csv")
    assert "Left out 12 rows" in result.err
    found = scores(command, "a.csv")
    assert (found["examples"], list(found["per_class"])) == (36, ["a", "b"])
    frame = pd.read_csv("a.csv", keep_default_na=False)
    assert fastml.load("m").score(frame.text, frame.label) == pytest.approx(found["micro_f1"])
    write("c.csv", table("a", "b", "a\tb"))
    assert "--label-separator '\\t'" in command("train", "c.csv", "-o", "other").err
    assert "with 2 labels" in command("train", "c.csv", "-o", "other", "--label-separator", "\\t").out
    write("b.csv", table("a", "b", "a;b", "?"))
    assert scores(command, "b.csv", "--label-separator", ";", "--missing", "?") == found


def test_missing_works_for_numbers_and_for_compare(command, write):
    write("a.csv", table("1", "5", "NA"))
    assert "--missing" in command("train", "a.csv", "-o", "m", "--task", "regress").err
    assert command("train", "a.csv", "-o", "m", "--task", "regress", "--missing", "NA").status == 0
    assert scores(command, "a.csv")["examples"] == 24
    assert "24 rows in 2 classes" in command("compare", "a.csv", "--missing", "NA", "--learner", "linear").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label-separator", ""], "one or more characters"),
        (["--label-separator", ";", "--task", "regress"], "does not go with"),
    ],
)
def test_a_separator_that_cannot_work_is_refused(command, write, options, message):
    assert message in command("train", write("a.csv", table("1", "2")), "-o", "m", *options).err


def test_a_guessed_column_is_named_with_the_reason(command, write):
    result = command("train", write("a.csv", table("a", "b", header="body,queue")), "-o", "m")
    assert ("'queue' for the label, since it has the fewest distinct values" in result.out, result.err) == (True, "")
    result = command("train", write("a.csv", table("a", "b", header="text,source")), "-o", "m")
    assert "'source' for the label, since it is the only one left" in result.err
    assert "Took" not in "".join(command("train", "a.csv", "-o", "m", "--label", "source")[1:])


@pytest.mark.parametrize(
    "content",
    [table("a", "b"), json.dumps([{"text": text, "label": text[0]} for text in TEXTS]), "1 1:1\n0 2:1\n"],
    ids=["CSV", "JSON", "svmlight"],
)
def test_a_dash_is_standard_input(command, write, tmp_path, content):
    command("train", write("data", content), "-o", "from_file")
    assert command("train", "-", "-o", "m", stdin=content.encode()).status == 0
    assert (tmp_path / "m").read_bytes() == (tmp_path / "from_file").read_bytes()
    assert scores(command, "-", "--report", "page.html", stdin=content.encode())["accuracy"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-", "standard input, line 3"),
        ("- --valid -", "only once"),
        ("- --scheduler here", "cannot read standard input"),
    ],
)
def test_mistakes_with_standard_input(command, arguments, message):
    assert message in command("train", *arguments.split(), "-o", "m", stdin=b"text,label\na,b\nc,d,e\nf,g\n").err


def test_escaped_cells_are_counted_and_can_be_left_raw(command, write, model, tmp_path):
    arguments = (
        "predict",
        model,
        write("a.csv", "id,body\n-xK9a,desk\n-1,spy\n@b,rain\n"),
        "--keep",
        "id",
        "-o",
        "out.csv",
    )
    warning = command(*arguments).err
    assert all(part in warning for part in ("before 2 cells", "--raw-cells", "Parquet"))
    assert "\n'-xK9a," in (tmp_path / "out.csv").read_text()
    assert "Warning" not in command(*arguments, "--raw-cells").err
    assert "\n-xK9a," in (tmp_path / "out.csv").read_text()


def test_a_model_where_data_belongs(command, model):
    for arguments in ("train", model, "-o", "m"), ("test", model, model), ("predict", model, model):
        assert "This is a fastml model" in command(*arguments).err


def test_many_rows_of_two_texts_are_not_too_few_rows(command, write):
    out = command("train", write("a.csv", "text,label\n" + "good,a\nbad,b\n" * 5000), "-o", "m").out
    assert "too few rows" not in out
    assert "too few different texts" in out


def test_a_long_label_is_shortened(command, write):
    write("a.csv", table("x" * 100_000, "b"))
    for arguments in ("train", "a.csv", "-o", "m"), ("test", "m", "a.csv"), ("explain", "m", TEXTS[0]):
        result = command(*arguments)
        assert (result.status, len(result.out + result.err) < 2000) == (0, True)
