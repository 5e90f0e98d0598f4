"""Draw the README's chart from the table "The train command" in docs/benchmarks.md: `python -m benchmarks.chart`."""

from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_DOCS = Path(__file__).parents[1] / "docs"
PAGE, CHART = _DOCS / "benchmarks.md", _DOCS / "images" / "accuracy-and-time.svg"
_TITLES = {"imdb": "IMDB reviews", "20news": "20 Newsgroups"}
# The chart has no background. These colours have a contrast of about 4 with both white and near black.
_GREY, _BLUE = "#737b85", "#2478e0"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fastml",  # The same table then gives the same file.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
} | dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _GREY)


class Run(NamedTuple):
    data: str
    program: str
    accuracy: float
    seconds: float

    def figures(self) -> str:
        return f"{self.accuracy:.1%} in {self.seconds:g} s"


def read_runs(page: str) -> list[Run]:
    """The rows of the table. A cell may have a target after its figure."""
    section = page.partition("\n## The train command\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    if len(lines) < 3:
        raise ValueError('The page has no table under "The train command".')
    header, _, *body = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    rows = (dict(zip(header, cells, strict=True)) for cells in body)
    return [
        Run(row["Data"], row["Program"], float(row["Accuracy"].split()[0]), float(row["Time"].partition(" s")[0]))
        for row in rows
    ]


def draw(runs: list[Run], path: Path) -> None:
    """One panel for each data set."""
    names = list(dict.fromkeys(run.data for run in runs))
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(4.2 * len(names), 3), layout="constrained")
        panels = figure.subplots(1, len(names), squeeze=False, gridspec_kw={"wspace": 0.06})[0]
        for axes, name in zip(panels, names, strict=True):
            axes.set_title(_TITLES.get(name, name), loc="left", weight="bold")
            _plot(axes, [run for run in runs if run.data == name])
        panels[0].set_ylabel("Test accuracy")
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})


def _plot(axes: Axes, runs: list[Run]) -> None:
    for run in runs:
        colour, weight = (_BLUE, "bold") if run.program == "fastml" else (_GREY, "normal")
        point = run.seconds, run.accuracy
        axes.plot(*point, "o", color=colour, markersize=8)
        label = f"{run.program}\n{run.figures()}"
        axes.annotate(label, point, (8, 0), textcoords="offset points", va="center", color=colour, weight=weight)
    axes.margins(y=0.15)
    axes.set_xlim(0, 1.6 * max(run.seconds for run in runs))  # Room for the slowest program's label.
    axes.set_xlabel("Seconds to train")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


if __name__ == "__main__":
    draw(read_runs(PAGE.read_text("utf-8")), CHART)
