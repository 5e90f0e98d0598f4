import pandas as pd
import pytest

from fastml.core.errors import DataFileError
from fastml.core.label_format import LabelFormat
from fastml.io import partitions
from fastml.io.column_spec import ColumnSpec
from fastml.training.targets.labelled_batches import FileState, file_batches
from tests.io.reading import read_rows

FORMATS = ["csv", "jsonl", "parquet"]


def saved(frame, folder, suffix):
    path = folder / f"a.{suffix}"
    if suffix == "csv":
        frame.to_csv(path, index=False)
    elif suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path, row_group_size=50)
    return path


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", ["Int64", "string", "category"])
def test_groups_are_strings_that_line_up_with_the_labelled_rows(tmp_path, suffix, dtype):
    threads = pd.Series([7, 8, None, 2**53 + 1], dtype="Int64").astype("string").astype(dtype)
    frame = pd.DataFrame({"Thread": threads, "text": ["a b", "c", "d", "e"], "label": ["x", None, "y", "x"]})
    with pytest.warns(UserWarning, match="1 row with no label"):
        rows = read_rows(saved(frame, tmp_path, suffix), group="thread")
    assert rows == [("x", "a b", "7"), ("y", "d", ""), ("x", "e", "9007199254740993")]


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_group_may_be_an_input_too(tmp_path, suffix):
    path = saved(pd.DataFrame({"text": ["a", "b"], "author": ["ann", "bo"], "label": ["x", "y"]}), tmp_path, suffix)
    assert read_rows(path, category="author", group="author") == [("x", "a", "ann", "ann"), ("y", "b", "bo", "bo")]
    assert read_rows(path, group="text") == [("x", "a", "a"), ("y", "b", "b")]


@pytest.mark.parametrize(("header", "group"), [("author,review,mood\n", "author"), ("", "1")])
def test_the_group_is_not_taken_for_the_text_or_the_label(write, header, group):
    path = write("a.csv", header + "ann,so good,pos\nann,so bad,neg\nann,very fine,pos\nbo,truly awful,neg\n")
    assert read_rows(path, group=group)[::3] == [("pos", "so good", "ann"), ("neg", "truly awful", "bo")]


@pytest.mark.parametrize(
    ("name", "content", "group", "message"),
    [
        ("a.csv", "text,label\na,x\n", "label", "both label and group"),
        ("a.csv", "text,label\na,x\n", "thread", "`group` names 'thread', but the columns are 'text', 'label'"),
        ("a.csv", "text,label,id,id\na,x,1,2\n", "id", "Several columns are called 'id'"),
        (
            "a.jsonl",
            '{"text": "a", "label": "x", "id": [1]}\n',
            "id",
            "line 1: The column 'id' holds nested .* `group`",
        ),
        ("a.txt", "__label__x a\n", "id", "no columns. Leave out `group`"),
    ],
)
def test_an_unusable_group_is_an_error(write, name, content, group, message):
    with pytest.raises(DataFileError, match=message):
        read_rows(write(name, content), group=group)


def test_a_folder_has_no_groups(tmp_path):
    with pytest.raises(DataFileError, match="Leave out `group`"):
        read_rows(tmp_path, group="id")


@pytest.mark.parametrize("suffix", FORMATS)
def test_partitions_have_the_groups_of_their_rows(tmp_path, suffix):
    frame = pd.DataFrame({"text": "some words", "unused": 0, "id": range(300), "label": ["x", "y"] * 150})
    path, spec = str(saved(frame, tmp_path, suffix)), ColumnSpec(group="id")
    reader, plan = partitions.plan_partitions(partitions.FilePartition(path, path, "utf-8"), spec, 1000)
    if isinstance(plan[0], partitions.ByteRanges):
        [plan] = plan
        scans = [partitions.scan_range(path, span, plan.quotes, plan.first_row) for span in plan.spans]
        plan = partitions.resolve_partitions(plan, scans)
    pieces = [file_batches(reader, piece.opened(), LabelFormat(), FileState()) for piece in plan]
    assert len(pieces) > 2
    assert [id for piece in pieces for batch in piece for id in batch.groups.to_pylist()] == list(map(str, range(300)))
