"""The manual's lists and its chart keep up with what they describe."""

import inspect
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import fastml
from benchmarks import chart

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_lists_every_public_name_once():
    pages = "".join(page.read_text("utf-8") for page in DOCS.glob("reference/*.md"))
    assert sorted(re.findall(r"^::: fastml\.(\w+)$", pages, re.MULTILINE)) == sorted(fastml.__all__)


@pytest.mark.parametrize("name", [name for name in fastml.__all__ if "Args:" in getattr(fastml, name).__doc__])
def test_documented_arguments_exist(name):
    public = getattr(fastml, name)
    section = inspect.getdoc(public).partition("Args:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^    (\w[\w, ]*):", section, re.MULTILINE)
    assert {argument for entry in entries for argument in entry.split(", ")} <= {*inspect.signature(public).parameters}


def test_the_index_lists_every_page():
    linked = re.findall(r"^\| \[.+?\]\((.+?)\)", (DOCS / "index.md").read_text("utf-8"), re.MULTILINE)
    assert sorted([*linked, "index.md"]) == sorted(page.name for page in DOCS.glob("*.md"))


def test_the_chart_reads_its_own_table_by_column_names():
    page = (
        "\n## The train command\n\n| Time | Data | Program | Accuracy |\n|-|-|-|-|\n| 1.5 s | sms | a | 0.9 (≥ 0.8) |"
    )
    assert chart.read_runs(page + "\n\n## Next\n\n| 1 |\n") == [chart.Run("sms", "a", 0.9, 1.5)]
    with pytest.raises(ValueError, match="no table"):
        chart.read_runs("## Next\n")


def test_the_chart_shows_the_figures_of_the_table():
    texts = [node.text for node in ElementTree.parse(chart.CHART).iterfind(".//{*}text")]
    shown = [(texts[i - 1], text) for i, text in enumerate(texts) if "% in " in text]
    expected = [(run.program, run.figures()) for run in chart.read_runs(chart.PAGE.read_text("utf-8"))]
    assert shown == expected, "Run `python -m benchmarks.chart`."
