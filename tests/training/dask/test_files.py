"""However a file is cut, its rows, errors and warnings are those of one machine."""

import csv
import gzip
import json
import os
import random
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from fastml import TextClassifier
from fastml.core.errors import DataFileError
from fastml.core.label_format import LabelFormat
from fastml.core.labels import Labels
from fastml.features.counting import TokenRules
from fastml.features.featurizer import TableFeaturizer
from fastml.io.column_spec import ColumnSpec
from fastml.runtime.progress import no_progress
from fastml.training.dask import files
from fastml.training.targets.labelled_batches import labelled_batches
from fastml.training.tasks.label_encoding import LabelSpec
from tests.auto.corpus import corpus, tagged
from tests.runtime.in_process import InProcess

ROWS = [(f"class {row % 3}", f"téxt number {row}") for row in range(90)]


def listed(targets):
    if not isinstance(targets, Labels):
        return targets.tolist()
    offsets = np.arange(targets.n_rows + 1) if targets.offsets is None else targets.offsets
    return [[targets.names[code] for code in own] for own in np.split(targets.codes, offsets[1:-1].astype(int))]


def outcome(read):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            rows = [row for texts, targets in read() for row in zip(texts.to_pylist(), listed(targets), strict=True)]
        except DataFileError as error:
            return str(error)
    return rows, sorted(str(warning.message) for warning in caught)


@pytest.fixture
def compare(monkeypatch):
    """What both ways of reading give, and the number of pieces."""

    def compare(*paths, n_bytes=200, task=None, encoding="utf-8"):
        monkeypatch.setattr(files, "PIECE_BYTES", n_bytes)
        cluster, parts = InProcess(), []

        def in_pieces():
            source, schema = files.open_files(cluster, paths, None, ColumnSpec(), LabelFormat(task), encoding)
            parts.extend(
                source.training(
                    TableFeaturizer.for_columns(schema.columns, TokenRules((1, 1))), LabelSpec(), no_progress
                ).parts
            )
            return [(table[0], targets) for table, targets in parts]

        whole = outcome(
            lambda: (
                (b.inputs[0], b.targets)
                for b in labelled_batches(paths, ColumnSpec(), LabelFormat(task), encoding, is_training=True)
            )
        )
        assert outcome(in_pieces) == whole
        return whole, cluster.names.count("_read")

    return compare


@pytest.mark.parametrize("seed", range(12))
def test_quoted_line_breaks_are_never_cut(compare, tmp_path, seed):
    rng, separator = random.Random(seed), ",;\t"[seed % 3]
    bits = ["\n", "\n", "\r\n", '"', separator, f"\nspam{separator}looks like a row\n", "word ", "more words "]
    rows = [("ab"[row % 2], "x" + "".join(rng.choices(bits, k=rng.choice([0, 3, 30])))) for row in range(60)]
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        file.write("\ufeffA title\n\n" * (seed % 2))
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if seed % 4 == 0 else csv.QUOTE_MINIMAL)
        writer.writerows(row[:: 1 - seed // 6 * 2] for row in [("label", "text"), *rows])
    (found, _), n_pieces = compare(path, n_bytes=rng.randint(250, 600))
    assert found == [(text, [label]) for label, text in rows]
    assert n_pieces > 5


def table(rows, separator=","):
    return "".join(f"{label}{separator}{text}\n" for label, text in [("label", "text"), *rows])


CUTTABLE = {
    "no final line feed.csv": table(ROWS)[:-1],
    "padded.csv": table([(label, f'"{text},\nand more"') for label, text in ROWS], ", "),
    "a stray quote at the end.tsv": table([*((label, f'"{text}"') for label, text in ROWS), ("a", '"open')], "\t"),
    "gaps and headers.csv": table([*ROWS, ("", "no label"), ("label", "text"), *ROWS, ("", "none")]) + ",\n" * 200,
    "lines.jsonl": "".join(json.dumps({"text": text, "label": [label, "b"]}) + "\n" for label, text in ROWS),
    "fasttext.txt": "".join(f"__label__{label[-1]} {text}\n" for label, text in ROWS) + "__label__1 __label__2 both\n",
}


@pytest.mark.parametrize("name", CUTTABLE)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_each_format_is_cut(compare, tmp_path, name, encoding):
    (tmp_path / name).write_text(CUTTABLE[name], encoding)
    (rows, _), n_pieces = compare(tmp_path / name, encoding=encoding)
    assert len(rows) >= len(ROWS)
    assert n_pieces > 5


def test_what_cannot_be_cut_is_read_whole(compare, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(table(ROWS).encode()))
    (tmp_path / "mac.csv").write_bytes(table(ROWS).replace("\n", "\r").encode())
    (tmp_path / "wide.csv").write_text(table(ROWS), "utf-16")
    for label in "ab":
        (tmp_path / "folder" / label).mkdir(parents=True)
        (tmp_path / "folder" / label / "1.txt").write_text("some text")
    (rows, _), n_pieces = compare(tmp_path / "a.csv.gz", tmp_path / "mac.csv", tmp_path / "folder")
    assert (len(rows), n_pieces) == (182, 3)
    assert compare(tmp_path / "wide.csv", encoding="utf-16")[1] == 1


def test_parquet_is_cut_between_row_groups(compare, tmp_path):
    labels = [str(row) for row in range(90)]
    for last in "89", "many":
        columns = {"text": [text for _, text in ROWS], "label": [*labels[:-1], last]}
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=10)
        found, n_pieces = compare(tmp_path / "a.parquet", task="regress")
        assert n_pieces > 5
    assert "a.parquet, row 90: The label 'many'" in found


@pytest.mark.parametrize("bad", [b"a,too,many\n", b'a,"never closed\n', b'a,"closed" early\n', b"a,\xff\n"])
def test_the_first_bad_row_is_named_with_its_line(compare, tmp_path, bad):
    top = table([(label, f'"{text}\ngoes on"') for label, text in ROWS]).encode()
    (tmp_path / "bad.csv").write_bytes(top + bad + table(ROWS).encode() + b"a,b,c,d\n" * (b"\xff" in bad))
    assert "bad.csv, line 182: " in compare(tmp_path / "bad.csv")[0]


@pytest.mark.parametrize("later", ["1,250", "1.250", "2.5"])
def test_an_early_decimal_mark_holds_for_later_pieces(compare, tmp_path, later):
    (tmp_path / "a.csv").write_text(table([("0,5", "half"), *[("7", "seven")] * 90, (later, "what")], ";"))
    found, _ = compare(tmp_path / "a.csv", task="regress")
    assert "line 93" in found if later == "2.5" else found[0][-1][1] == (1.25 if "," in later else 1250)


def test_one_file_for_each_class_with_validation_files(in_process, tmp_path):
    rows, paths = list(zip(*corpus(600)[::-1], strict=True)), [tmp_path / f"{code}.csv" for code in range(2)]
    for code, path in enumerate(paths):
        path.write_text(table([row for row in rows[:400] if row[0] == f"class {code}"]))
    (tmp_path / "valid.csv").write_text(table([*rows[400:], ("new", "w1")]))
    with pytest.warns(UserWarning, match="training never saw"):
        model = TextClassifier().fit_file(paths, valid=tmp_path / "valid.csv", scheduler="here")
    assert (model.n_examples_, model.held_out_.examples, model.columns_.label) == (400, 201, "label")
    assert model.held_out_.accuracy > 0.9


def test_label_cells_are_split_on_request_and_doubted_without(in_process, tmp_path):
    texts, labels = tagged(200, 5)
    (path := tmp_path / "tags.tsv").write_text(table(zip(map(",".join, labels), texts, strict=True), "\t"))
    assert TextClassifier().fit_file(path, task="multilabel", scheduler="here").score(texts, labels) > 0.9
    with pytest.raises(DataFileError, match='`task="multilabel"`'):
        TextClassifier().fit_file(path, scheduler="here")


@pytest.mark.parametrize("task", ["_plan_pieces", "scan_range", "_read"])
@pytest.mark.parametrize(
    "content", [table(ROWS[:40]), table(ROWS).replace("number", "NUMBER")], ids=["cut", "same size"]
)
def test_a_file_that_changes_between_tasks_is_an_error(in_process, tmp_path, monkeypatch, task, content):
    monkeypatch.setattr(files, "PIECE_BYTES", 200)
    (path := tmp_path / "a.csv").write_text(table(ROWS))
    os.utime(path, (0, 0))  # The clock may be coarse.
    submit = InProcess.submit

    def submit_and_change(self, function, *arguments, **options):
        result = submit(self, function, *arguments, **options)
        if function.__name__ == task:
            path.write_text(content)
        return result

    monkeypatch.setattr(InProcess, "submit", submit_and_change)
    with pytest.raises(DataFileError, match=r"a\.csv: It changed while"):
        TextClassifier().fit_file(path, scheduler="here")


def test_each_host_may_have_its_own_copy(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_text(table(ROWS))
    [whole] = files._visible_files(InProcess(), [path], "utf-8")
    monkeypatch.setattr("socket.gethostname", lambda: "a host that joins later")
    os.utime(path, (0, 0))
    assert whole.opened().head.data.startswith(b"label,text")
    os.truncate(path, 100)
    with pytest.raises(DataFileError, match="It changed"):
        whole.opened()


def test_a_folder_that_is_read_again_must_be_unchanged(tmp_path):
    (tmp_path / "1.txt").write_text("some text")
    _, [piece], _ = files._plan_pieces(*files._visible_files(InProcess(), [tmp_path], "utf-8"), ColumnSpec(), 200)
    (tmp_path / "1.txt").unlink()
    with pytest.raises(DataFileError, match="It changed"):
        piece.opened()


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_a_folder_of_parts_is_split_and_so_are_its_parts(compare, write, tmp_path, suffix):
    write("out/_SUCCESS", "")
    for label in "a", "b":
        write(f"out/label={label}/part-00001.{suffix}", "")
        path, frame = tmp_path / f"out/label={label}/part-00000.{suffix}", pd.DataFrame(ROWS, columns=["other", "text"])
        options = {"json": {"orient": "records", "lines": True}, "parquet": {"row_group_size": 10}}
        getattr(frame, f"to_{suffix}")(path, **options.get(suffix, {}))
    (rows, _), n_pieces = compare(tmp_path / "out")
    assert rows == [(text, [label]) for label in "ab" for _, text in ROWS]
    assert n_pieces > 10


EXPORTS = {
    "footer.csv": table(ROWS) + "\nExported in March\n",
    "two headers.csv": table([("Which class?", "What was said?"), *ROWS]),
    "markers.csv": table([*ROWS, ("NULL", "one"), *ROWS, ("NULL", "two")]),
    "joined.csv": table([*ROWS, ("class 0;class 1", "both"), *ROWS]),
    "escaped.csv": table([(label, f'"{text} \\"x\\",\nmore"') for label, text in ROWS]),
    "bare.csv": table([(f'"{label[-1]}x"' if at % 9 else "NA", text) for at, (label, text) in enumerate(ROWS)]),
    "late key.jsonl": '{"text": "a", "by": "b"}\n' * 30_000 + '{"text": "a", "label": "b"}\n' * 5,
    "array.json": json.dumps([{"text": text, "label": label} for label, text in ROWS], indent=1),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_are_read_as_on_one_machine(compare, write, name):
    found, _ = compare(write(name, EXPORTS[name]), n_bytes=len(EXPORTS[name]) // 6)
    assert "label_separator=';'" in found if name == "joined.csv" else found[0]


def test_a_total_is_found_across_pieces(compare, write):
    path = write("a.csv", table([*((row, "text") for row in range(90)), (4005, "Yhteensä")]))
    assert "sum of all the others" in compare(path, task="regress")[0]


def test_spellings_of_one_number_are_one_class_across_workers(in_process, write):
    paths = [
        write(f"{end}.csv", table([(f"{row % 2}{end}", f"w{row % 2}") for row in range(40)])) for end in (".0", "")
    ]
    assert TextClassifier().fit_file(paths, scheduler="here").classes_.tolist() == ["0.0", "1.0"]
