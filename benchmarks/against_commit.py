"""Compare the checkout with an earlier commit: are the models the same, and is anything slower?

Each side runs in processes of its own, through the public API and the command only.
"""

import compileall
import json
import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

import fastml
from benchmarks.compare.data import Data, data_option
from benchmarks.compare.label_sets import read_sets
from benchmarks.compare.measure import Usage, run_python
from benchmarks.compare.report import Table, Target, at_most

CHECKOUT = Path(__file__).parents[1]
FILES = {name: f"{name}/train.tsv.bz2" for name in ("imdb", "20news", "sms", "goemotions")}
FILES |= {"cooking": "cooking/train.txt.bz2", "a9a": "svmlight/a9a.bz2"}
MAX_RATIO = 1.05

# Runs the command, and creates the file argv[1] if the command opens anything in the temporary folder.
_WATCH_FOR_SPILL = """
import runpy, sys, tempfile
folder, mark = tempfile.gettempdir(), sys.argv.pop(1)
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(folder) and open(mark, "w").close())
runpy.run_module("fastml", run_name="__main__")
"""
_FIT = """
import json, pickle, sys, timeit, fastml
name, X, y = pickle.load(open(sys.argv[1], "rb"))
model, one = getattr(fastml, name)().fit(X, y), X[:1]
model.save(sys.argv[2])
"""
# The first call of each method loads its kernels, and does not count.
_TIME = """
times = {
    "`fit`, s": timeit.timeit(lambda: model.fit(X, y), number=1),
    "`predict`, s": min(timeit.repeat(lambda: model.predict(X), number=1, repeat=2)),
    "`predict` on one row, µs": 1000 * min(timeit.repeat(lambda: model.predict(one), number=1000, repeat=2)),
}
json.dump(times, open(sys.argv[3], "w"))
"""


class Side(NamedTuple):
    source: Path
    scratch: Path

    def python(self, *arguments: object) -> Usage:
        # Without PYTHONSAFEPATH, the fastml of the current folder would win.
        return run_python(*arguments, PYTHONPATH=str(self.source), PYTHONSAFEPATH="1", TMPDIR=str(self.scratch / "tmp"))


class Job(NamedTuple):
    training: list[object]  # The arguments of `fastml train`.
    rows: Path  # A pickle of a class name, X and y.
    one_line: Path


def exported(commit: str) -> Path:
    """A copy of the commit's package. It is kept between runs, and its compiled kernels with it."""
    git = "git", "-C", CHECKOUT
    full_hash = subprocess.check_output([*git, "rev-parse", "--verify", f"{commit}^{{commit}}"], text=True).strip()
    if not (folder := Path(tempfile.gettempdir(), f"fastml-{full_hash}")).exists():
        archive, draft = subprocess.check_output([*git, "archive", full_hash, "fastml"]), tempfile.mkdtemp()
        subprocess.run(["tar", "-x", "-C", draft], input=archive, check=True)
        Path(draft).rename(folder)
    return folder


def prepared(data: Data, name: str) -> Job:
    file, rows, one_line = data.folder / FILES[name], data.scratch / "rows.pickle", data.scratch / "line.txt"
    if name == "a9a":
        content = "SparseClassifier", *fastml.read_svmlight(file)
    else:
        content = "TextClassifier", *(read_sets(file) if name in ("goemotions", "cooking") else data.splits(name)[0])
    rows.write_bytes(pickle.dumps(content))
    one_line.write_text("1 3:1 11:1\n" if name == "a9a" else "A fine film, though the second half drags a little.\n")
    return Job([file, *(["--task", "multilabel"] if name == "goemotions" else [])], rows, one_line)


def differences(first: Path, second: Path) -> list[str]:
    """The parameters and state keys whose values or arrays differ. A parameter that only one file has is ignored."""

    def contents(path: Path) -> tuple[dict[str, object], dict[str, object]]:
        with zipfile.ZipFile(path) as archive:

            def with_bytes(node: dict[str, object]) -> object:
                return archive.read(f"{node['array']}.npy") if "array" in node else node

            name, params, state = json.loads(archive.read("fastml.json"), object_hook=with_bytes)["model"]["model"]
        values = dict(state["dict"])
        return dict(params["dict"]), {"the class": name, "the list of keys": list(values)} | values

    (old_params, old), (new_params, new) = contents(first), contents(second)
    changed = [f"the parameter {key}" for key, value in old_params.items() if new_params.get(key, value) != value]
    return changed + [key for key in old | new if old.get(key) != new.get(key)]


def model_rows(sides: list[Side], job: Job, memory: str) -> Iterator[list[object]]:
    def compared() -> Target:
        keys = differences(*(side.scratch / "model" for side in sides))
        return Target(f"differ in {', '.join(keys)}" if keys else "identical", not keys)

    for side in sides:
        side.python("-c", _FIT, job.rows, side.scratch / "model")
    yield ["`fit`", "", compared()]
    for options in [], ["--memory", memory]:
        spills = []
        for side in sides:
            (mark := side.scratch / "spilled").unlink(missing_ok=True)
            side.python("-c", _WATCH_FOR_SPILL, mark, "train", *job.training, "-o", side.scratch / "model", *options)
            spills.append(mark.exists())
        on_disk = Target(", ".join("yes" if spill else "no" for spill in spills), spills == [bool(options)] * 2)
        yield [f"`{' '.join(['train', *options])}`", on_disk, compared()]


def costs(side: Side, job: Job) -> dict[str, float]:
    model, times = side.scratch / "model", side.scratch / "times.json"
    api = side.python("-c", _FIT + _TIME, job.rows, model, times)
    found = json.loads(times.read_text()) | {"`fit` and `predict`, peak MB": api.peak_mb}
    commands = {
        "`fastml train`": ["train", *job.training, "-o", model],
        "`fastml predict`": ["predict", model, job.training[0]],
        "`fastml predict` on one line": ["predict", model, job.one_line],
        "`fastml --help`": ["--help"],
    }
    for name, arguments in commands.items():
        found[f"{name}, s"], found[f"{name}, peak MB"] = side.python("-m", "fastml", *arguments)
    return found


def speed_rows(sides: list[Side], job: Job, n_repeats: int) -> Iterator[list[object]]:
    runs = {side: [] for side in sides}
    for repeat in range(n_repeats + 1):
        for side in sides[::-1] if repeat % 2 else sides:
            runs[side].append(costs(side, job))
    for name in runs[sides[0]][0]:
        old, new = (min(run[name] for run in runs[side][1:]) for side in sides)  # The first run compiles.
        yield [name, f"{old:.4g}", f"{new:.4g}", at_most(new / old, MAX_RATIO, "{:.2f}")]


@click.command()
@click.argument("commit")
@click.argument("names", nargs=-1, type=click.Choice(list(FILES)))
@click.option("--models", is_flag=True, help="Compare the saved models, trained in memory and on disk.")
@click.option("--speed", is_flag=True, help="Compare times and peak memory.")
@click.option("--memory", default="1MB", show_default=True, help="The budget that sends rows to disk.")
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True, help="Timed runs of each side.")
@data_option
def main(
    commit: str, names: tuple[str, ...], models: bool, speed: bool, memory: str, repeats: int, folder: Path
) -> None:
    """Compare the checkout with COMMIT on some data sets, or on all. Without --models or --speed, do both.

    The exit status is 1 if a model differs, or if anything takes over 5% more.
    """
    equality = Table(
        "Models", "Headers and arrays, with the default seed.", ["Data", "Route", "Rows on disk", "Models"]
    )
    timings = Table("Speed", f"The best of {repeats} interleaved runs.", ["Data", "What", commit, "Checkout", "Ratio"])
    with tempfile.TemporaryDirectory() as scratch:
        sides = [Side(exported(commit), Path(scratch, "old")), Side(CHECKOUT, Path(scratch, "new"))]
        for side in sides:
            (side.scratch / "tmp").mkdir(parents=True)
            compileall.compile_dir(side.source / "fastml", quiet=1)
            side.python("-c", "import sys, fastml; assert fastml.__file__.startswith(sys.argv[1])", side.source)
        for name in names or FILES:
            click.echo(f"Running {name}", err=True)
            job = prepared(Data(folder, Path(scratch), 1), name)
            if models or not speed:
                equality.rows += [[name, *row] for row in model_rows(sides, job, memory)]
            if speed or not models:
                timings.rows += [[name, *row] for row in speed_rows(sides, job, repeats)]
    click.echo("\n\n".join(str(table) for table in (equality, timings) if table.rows))
    sys.exit(not (equality.meets_targets() and timings.meets_targets()))


if __name__ == "__main__":
    main()
