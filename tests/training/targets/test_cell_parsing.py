import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastml.core.column_adapter import Columns
from fastml.core.errors import DataFileError
from tests.io.reading import read_rows


def targets(path, task=None, **wanted):
    return [row[0] for row in read_rows(path, task=task, **wanted)]


@pytest.fixture
def column(write):
    return lambda *cells: write("a.csv", "text;label\n" + "".join(f"x;{cell}\n" for cell in cells))


@pytest.fixture(params=["a.jsonl", "a.parquet"])
def typed(request, tmp_path):
    def typed(labels):
        records, path = [{"text": "x", "label": label} for label in labels], tmp_path / request.param
        if path.suffix == ".jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        else:
            pq.write_table(pa.Table.from_pylist(records), path, row_group_size=1)
        return path

    return typed


def test_only_the_multilabel_task_splits_cells(column):
    path = column("a, b", "b,a,b,", "c")
    assert targets(path) == targets(path, "classify") == ["a, b", "b,a,b,", "c"]
    assert targets(path, "multilabel") == [["a", "b"], ["b", "a"], ["c"]]
    with pytest.warns(UserWarning, match="Left out 2 row"):
        assert targets(column("", "a", " , "), "multilabel") == [["a"]]


@pytest.mark.parametrize("task", [None, "multilabel"])
def test_lists_are_sets_and_their_items_are_not_split(typed, task):
    with pytest.warns(UserWarning, match="Left out 2 row"):
        sets = targets(typed([["a", " b", "a"], [], None, ["Paris, Texas", None], [""]]), task)
    assert sets == [["a", "b"], [], ["Paris, Texas"]]
    assert targets(typed([[], []]), task) == [[], []]


def test_a_classifier_takes_only_lists_of_one(typed):
    assert targets(typed([[1], [2, 2]]), "classify") == ["1", "2"]
    with pytest.warns(UserWarning, match="Left out 2 rows"):
        assert targets(typed([["a"], None, []]), "classify") == ["a"]
    with pytest.raises(DataFileError, match=r"(line|row) 3: The row has 2 labels.*`task=.multilabel.`"):
        targets(typed([["a"], None, ["a", "b"]]), "classify")
    with pytest.raises(DataFileError, match=r"(line|row) 1: The label \['1', '2'\] is not a finite number"):
        targets(typed([[1, 2]]), "regress")


def test_fasttext_lines_with_several_labels(write):
    path = write("a.txt", "__label__a __label__a one\n__label__a\t__label__b two\n__label__c three __label__a\n")
    assert read_rows(path) == [(["a"], "one"), (["a", "b"], "two"), (["c", "a"], "three")]
    with pytest.raises(DataFileError, match=r"line 2: .*`task=.multilabel.`"):
        targets(path, "classify")
    assert targets(write("a.txt", "__label__-1.5 x\n"), "regress") == [-1.5]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", " -2.5 ", "+.5", "1E3", "007", "1.250"], [1, -2.5, 0.5, 1000, 7, 1.25]),
        (["1,5", "−2", "1,5E-01", "1,250", "1.250"], [1.5, -2, 0.15, 1.25, 1250]),
        (["0,125", "1.234,5", "1\u202f234,5"], [0.125, 1234.5, 1234.5]),
        (["1,234.5", "1,250", "1,234,567", "1'234.5"], [1234.5, 1250, 1234567, 1234.5]),
        (["1 000", "1.250", "0.125"], [1000, 1.25, 0.125]),
    ],
)
def test_numbers_as_spreadsheets_write_them(column, cells, numbers):
    assert targets(column(*cells), "regress") == numbers


@pytest.mark.parametrize("cell", ["many", "NA", "nan", "inf", "1e999", "1_0", "5%", "1,2,3", "1 2", "-", ".", "1,250"])
def test_a_cell_that_is_not_an_unambiguous_number_is_an_error(column, any_block_size, cell):
    with pytest.raises(DataFileError, match=rf"a\.csv, line 14: The label '{cell}'"):
        targets(column(*range(11), "", cell), "regress")


@pytest.mark.parametrize("cells", [("1.5", "2,5"), ("2,5", "1.5")])
def test_a_column_has_one_decimal_mark(column, any_block_size, cells):
    with pytest.raises(DataFileError, match=r"line 12: .*another decimal mark"):
        targets(column(cells[0], *range(9), cells[1]), "regress")


def test_typed_numbers(typed):
    with pytest.warns(UserWarning, match="Left out 2 row"):
        assert targets(typed([0.1, None, float("nan"), -3e200]), "regress") == [0.1, -3e200]
    with pytest.raises(DataFileError, match=r"(line|row) 2: The label 'inf'"):
        targets(typed([1.0, float("inf")]), "regress")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("weight", ["", "-1", "heavy", "inf"])
def test_a_bad_weight_is_named_by_its_line_in_an_editor(write, any_block_size, weight, end):
    rows = ["Title", "text,label,w", '"two', 'lines",a,0', "", ",", ",,", "no label,,", '12" disc,a,"0,5"']
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert [row[2] for row in read_rows(write("a.csv", end.join(rows)), weight="w")] == [0, 0.5]
    with pytest.raises(DataFileError, match=f"line 10: The weight '{weight}' is not a finite number of 0 or more"):
        read_rows(write("a.csv", end.join([*rows, f"x,a,{weight}"])), weight="w")


@pytest.mark.parametrize("to_cell", [list, tuple, np.array, json.dumps, lambda row: list(np.array(row))], ids=range(5))
def test_lists_that_were_written_as_text_are_read_back(tmp_path, to_cell):
    rows = [["love", "joy"], [], ["a, b"], ["it's", 'a "b"', "'\"\\", "é😀", "[1]"], [f"tag {n}" for n in range(40)]]
    pd.DataFrame({"text": "x", "label": [str(to_cell(row)) for row in rows]}).to_csv(path := tmp_path / "a.csv")
    assert targets(path, "multilabel") == targets(path, model=Columns(("text",))) == rows


def test_brackets_alone_do_not_make_a_list(column):
    cells = "[1, 20]", "[ 1 20]", "[np.int64(1), None]", "{'a'}", "[bug],[ui]", "(1)"
    assert targets(column(*cells), "multilabel") == [["1", "20"], ["1", "20"], ["1"], ["a"], ["[bug]", "[ui]"], ["(1)"]]


def test_points_that_may_separate_thousands_get_a_warning_among_semicolons(column, write, any_block_size):
    with pytest.warns(UserWarning, match="point in the label '12.300' for a decimal mark"):
        assert targets(column("12.300", "950", "1.250"), "regress") == [12.3, 950, 1.25]
    assert targets(column("12.300", *range(9), "1.5"), "regress")[0] == 12.3
    assert targets(write("b.csv", "text,label\nx,12.300\n"), "regress") == [12.3]


@pytest.mark.parametrize("separator", "\t|,")
def test_a_point_beside_whole_numbers_may_separate_thousands_with_any_separator(write, separator):
    with pytest.warns(UserWarning, match="point in the label '2.500' for a decimal mark"):
        assert targets(write("a.tsv", "text,label\nx,950\ny,2.500\n".replace(",", separator)), "regress") == [950, 2.5]


@pytest.mark.parametrize("marker", ["NA", "NULL", r"\N", "nan"])
def test_a_bare_marker_among_quoted_strings_is_missing(write, any_block_size, marker):
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert targets(write("a.csv", f'text,label\nx,"bug"\ny,{marker}\nz,"{marker}"\n')) == ["bug", marker]
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert targets(write("a.csv", f'"text","label"\n"x",1.5\n"y",{marker}\n'), "regress") == [1.5]


@pytest.mark.parametrize(
    "top", ["text,label\nx,EU", 'text,label\nx,"Paris, Texas"', '"text","label"\nx,EU', "text,label\nx,1"]
)
def test_any_other_marker_is_a_label(write, top):
    assert targets(write("a.csv", f"{top}\ny,NA\n"))[1] == "NA"


@pytest.mark.parametrize("task", [None, "multilabel", "regress"])
def test_spreadsheet_errors_and_named_markers_are_missing(column, task):
    with pytest.warns(UserWarning, match="Left out 4 rows"):
        assert len(targets(column("#N/A", "#DIV/0!", "1", " NA", "-1.0", "2"), task, missing=["NA", -1])) == 2


def test_a_class_of_the_model_is_read_as_it_is_spelled(column):
    cells = ["#N/A", "__label__a", "[]", "a,b"]
    assert targets(column(*cells), "classify", classes=cells) == cells
    assert targets(column("a,b", "c,d"), "multilabel", classes=cells) == [["a,b"], ["c", "d"]]


@pytest.mark.parametrize("separator", ["|", " ", "::", "#"])
def test_a_named_separator_replaces_the_comma(column, separator):
    assert targets(column(f"a{separator}b,c{separator}a", "d"), separator=separator) == [["a", "b,c"], ["d"]]


def test_arrays_as_databases_print_them(column):
    assert targets(column("[a, b]", '{a,"b, c"}', "[a]"), "multilabel") == [["a", "b"], ["a", "b, c"], ["a"]]


def test_printed_lists_keep_the_spelling_of_their_items(column):
    assert targets(column("[1.1, 1.10]", "[007, 7]", 'c("a", "b")')) == [["1.1", "1.10"], ["007", "7"], ["a", "b"]]


def test_printed_objects_are_read_like_those_of_json(column):
    assert targets(column("a", "{'choices': ['a', 'b']}")) == [["a"], ["a", "b"]]
    assert targets(column("{'a': 0.0, 'b': 1.0}", "{'a': True, 'b': False}")) == ["b", "a"]


def test_columns_of_one_name_form_a_set(write):
    path = write("a.csv", "Summary,Labels,Labels\nx,a,b\ny,c,\nz,,\n")
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert targets(path, "multilabel", text="Summary", label="labels") == [["a", "b"], ["c"]]
    with pytest.raises(DataFileError, match=r"called 'Labels'.*`task=.multilabel.`"):
        targets(path, text="Summary", label="labels")
    assert targets(write("b.csv", "text,Labels,Labels\nx,a,b\n"), "multilabel") == [["a", "b"]]
