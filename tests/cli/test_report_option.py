import json
import shutil

import pytest

import fastml
from tests.tools.report.pages import Page


def test_the_page_is_that_of_python_and_the_output_is_unchanged(command, model, tickets, tmp_path):
    page, odd = tmp_path / "page.html", shutil.copy(tickets, tmp_path / "<b>&.csv")
    for flags in [], ["--json"]:
        result = command("test", model, odd, "--report", page, *flags)
        assert result == command("test", model, odd, *flags)
    _, texts, labels = zip(*(line.split(",") for line in tickets.read_text().splitlines()[1:]), strict=True)
    title = "tickets.model on <b>&.csv"
    scores = fastml.write_report(model, texts, labels, tmp_path / "twin.html", title=title)
    assert scores == json.loads(result.out)
    assert Page(page).source == Page(tmp_path / "twin.html").source
    assert Page(page).body.find(".//h1/bdi").text == title


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("model.html", "the model or a data file"),
        ("rows.csv", "the model or a data file"),
        ("link.html", "the model or a data file"),
        ("mail/EU/1.html", "the model or a data file"),
        ("mail/EU/new.html", "would count as one of the texts"),
        ("train.csv", "does not look like a report"),
        ("index.html", "does not look like a report"),
        ("mail", "is a folder"),
        ("absent/page.html", "absent/page.html: No such file"),
    ],
)
def test_no_other_file_is_replaced(command, model, tickets, tmp_path, monkeypatch, target, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mail/EU").mkdir(parents=True)
    for source, name in (
        (model, "model.html"),
        (tickets, "rows.csv"),
        (tickets, "train.csv"),
        (tickets, "mail/EU/1.html"),
    ):
        shutil.copy(source, name)
    (tmp_path / "index.html").write_text("<!DOCTYPE html><p>My own page")
    (tmp_path / "link.html").symlink_to("rows.csv")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    status, out, err = command("test", "model.html", "rows.csv", "mail", "--report", target)
    assert (status, out, message in err) == (1, "", True)
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


def test_a_dash_is_no_name_for_a_page(command, model, tickets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("test", model, tickets, "--report", "-").status == 2
    assert not (tmp_path / "-").exists()


def test_a_bad_row_leaves_the_old_page(command, model, tickets, tmp_path):
    page, broken = tmp_path / "page.html", tmp_path / "broken.csv"
    command("test", model, tickets, "--report", page)
    old = page.read_text()
    broken.write_text('body,topic\n"rain,EU\n')
    assert "broken.csv, line 2" in command("test", model, tickets, broken, "--report", page).err
    assert (page.read_text(), len(list(tmp_path.iterdir()))) == (old, 2)
