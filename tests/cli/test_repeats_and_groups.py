import re

import pandas as pd
import pytest

import fastml
from tests.training.repeats import authored, payments


def test_train_gives_the_share_of_repeats_and_both_scores(command, tmp_path):
    texts, labels = payments(500, 2000)[0]
    pd.DataFrame({"text": texts, "label": labels}).to_csv(tmp_path / "a.csv", index=False)
    out = command("train", tmp_path / "a.csv", "-o", tmp_path / "m").out
    repeats = fastml.load(tmp_path / "m").repeats_
    assert f"{1 - len(set(texts)) / 2000:.0%} of the rows are repeats" in out
    assert re.search(rf"new texts only .*\nthis model +{repeats.on_new_texts.accuracy:.4f}", out)
    assert re.search(rf"as they come .*\nthis model +{repeats.on_all_rows.accuracy:.4f}", out)


@pytest.fixture(scope="module")
def posts(tmp_path_factory):
    path = tmp_path_factory.mktemp("posts") / "posts.csv"
    pd.DataFrame(dict(zip(("text", "label", "Author"), authored(300), strict=True))).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("where", [(), ("--memory", "1MB"), ("--scheduler", "here")])
def test_train_keeps_a_group_on_one_side(command, posts, tmp_path, where, in_process):
    result = command("train", posts, "-o", tmp_path / "m", "--group", "author", *where)
    assert (result.status, "repeats" in result.out) == (0, False)
    assert fastml.load(tmp_path / "m").held_out_.accuracy < 0.58


def test_groups_that_cannot_be_held_out_are_named(command, tmp_path):
    (tmp_path / "a.csv").write_text("label,text,team\n" + "a,some tea,x\nb,more jam,y\n" * 30)
    assert "No group of 'team'" in command("train", tmp_path / "a.csv", "-o", tmp_path / "m", "--group", "team").out


def test_compare_keeps_a_group_on_one_side(command, posts):
    outs = (command("compare", posts, "--learner", "linear", *more).out for more in ((), ("--group", "author")))
    plain, grouped = (float(re.search(r"linear +(\S+)", out)[1]) for out in outs)
    assert grouped < 0.58 < 0.7 < plain


def test_a_foreign_file_is_not_replaced_whatever_its_name(command, posts, tmp_path):
    (tmp_path / "spm.model").write_text("another program's")
    assert "does not look like a model" in command("train", posts, "-o", tmp_path / "spm.model").err
