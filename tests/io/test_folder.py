import os

import pytest

from fastml.core.errors import DataFileError
from tests.io.reading import read_rows, read_texts


@pytest.fixture
def tree(tmp_path):
    def tree(files, encoding="utf-8"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path

    return tree


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_subfolders_are_classes(tree, encoding):
    ignored = dict.fromkeys([".DS_Store", "__MACOSX/NA/a", "NA/Thumbs.db", "NA/._b.txt", ".git/x"], "junk")
    root = tree({"NA/b.txt": "très\r\nbon\n", "NA/a": "", "007/deep/c.txt": "c"} | ignored, encoding)
    assert read_rows(root, encoding=encoding) == [("007", "c"), ("NA", ""), ("NA", "très\r\nbon\n")]
    assert read_texts(root, encoding=encoding) == ["c", "", "très\r\nbon\n"]


def test_a_folder_may_fill_several_batches(tree):
    rows = [(label, label * 2**20) for label in "abcde"]
    assert read_rows(tree({f"{label}/1.txt": text for label, text in rows})) == rows


def test_files_outside_the_subfolders_have_no_label(tree):
    root = tree({"README": "r", "z.txt": "z"})
    assert read_texts(root) == ["r", "z"]
    with pytest.raises(DataFileError, match="one subfolder of text files for each class"):
        read_rows(root)
    with pytest.warns(UserWarning, match="Left out 2 file.* such as 'README'"):
        assert read_rows(tree({"pos/a": "a"})) == [("pos", "a")]
    assert read_texts(root) == ["r", "a", "z"]


def test_the_names_of_subfolders_may_be_numbers(tree):
    assert read_rows(tree({"1/a": "a", "2.5/b": "b"}), task="regress") == [(1, "a"), (2.5, "b")]
    with pytest.raises(DataFileError, match=r"c\.txt: The label 'unsup' is not a finite number"):
        read_rows(tree({"unsup/c.txt": "c"}), task="regress")


def test_links_are_followed_and_what_cannot_be_read_is_reported(tree):
    root = tree({"pos/a": "a", ".elsewhere/b": "b"})
    for name, target in {"neg": ".elsewhere", "pos/up": "..", "pos/self": "self", "pos/gone": "absent"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pos/pipe")
    with pytest.warns(UserWarning, match="Left this out") as caught:
        assert read_rows(root) == [("neg", "b"), ("pos", "a")]
    assert len(caught) == 4


@pytest.mark.parametrize(
    ("name", "encoding", "options", "message"),
    [
        ("pos/a.txt", "cp1252", {}, r"a\.txt: .*`encoding`"),
        ("pos/a.txt", "utf-16", {}, r"a\.txt: .*`encoding`"),
        ("pos/a.txt", "utf-8", {"text": "body"}, "Leave out `text`"),
        ("train/a.csv", "utf-8", {}, r"a\.csv: .*name the files"),
        ("train/a.jsonl.gz", "utf-8", {}, r"a\.jsonl\.gz: .*name the files"),
        ("train/a.tab.lz4", "utf-8", {}, r"a\.tab\.lz4: .*name the files"),
    ],
)
def test_a_file_that_is_not_a_text_is_named(tree, name, encoding, options, message):
    with pytest.raises(DataFileError, match=message):
        read_rows(tree({name: "café", "x/1.txt": "", "x/2.txt": ""}, encoding), **options)


def test_a_text_has_a_size_limit(tree):
    root = tree({"pos/a.txt": "text"})
    os.truncate(root / "pos/a.txt", 64 * 2**20 + 1)
    with pytest.raises(DataFileError, match=r"a\.txt: .*limit"):
        read_rows(root)


@pytest.mark.parametrize("splits", [("train", "test"), ("news-Train", "news-dev", "extra")])
def test_splits_are_not_learnt_as_classes(tree, splits):
    root = tree({f"{split}/{label}/1.txt": "x" for split in splits for label in ("ham", "spam")})
    with pytest.raises(DataFileError, match=rf"called 'ham' and 'spam'.*inner folder, such as .*{splits[0]}\.$"):
        read_rows(root)
    assert len(read_texts(root)) == len(splits) * len(read_rows(root / splits[0]))


def test_classes_with_the_same_subfolders_get_a_warning(tree):
    root = tree({f"{label}/{year}/1.txt": "x" for label in ("train", "plane") for year in (2023, 2024)})
    with pytest.warns(UserWarning, match="called '2023' and '2024'"):
        assert len(read_rows(root)) == 4
