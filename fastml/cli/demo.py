"""`fastml demo`: classify real texts that every installation has, the docstrings of fastml's dependencies."""

import re
import textwrap
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click

from fastml.cli.console import announcing_compilation, show
from fastml.cli.evaluate import score_tables
from fastml.cli.explain import explanation

PACKAGES = ("click", "llvmlite", "numba", "numpy", "pyarrow", "scipy")
_MAX_PER_PACKAGE = 1000
_MIN_WORDS = 8
# A regular expression finds them many times faster than parsing would, and imports nothing.
_DOCSTRING = re.compile(r':\n +r?"""(.*?)"""', re.DOTALL)
_SECTION = re.compile(r"\n *(?:[A-Z][\w ]+\n *---|>>>|:param|\.\. )")
_NEXT_STEPS = """\
To learn from your own texts, save them in a CSV file with the columns text and label. Then run:

    fastml train train.csv -o my.model
    fastml test my.model test.csv
    fastml predict my.model new.csv
    fastml explain my.model "any text"\
"""


class Docstring(NamedTuple):
    text: str
    package: str


@click.command()
def demo() -> None:
    """Learn which installed package a docstring comes from.

    It needs no download, and writes no model file.
    """
    from fastml.auto.text import TextClassifier
    from fastml.tools.evaluate import evaluate
    from fastml.tools.input_chunks import labelled_array_batches

    training, test_set = split_docstrings()
    sizes = Counter(docstring.package for docstring in training)
    if len(sizes) < 2:
        raise ValueError("The demo reads the source files of NumPy, SciPy and others, and they are not installed.")
    show(f"Which package does a docstring come from: {', '.join(sizes)}?")
    texts, packages = zip(*test_set, strict=True)
    with announcing_compilation():
        start = time.perf_counter()
        model = TextClassifier(verbose=True).fit(*zip(*training, strict=True)).model_
        show(f"Trained on {len(training):,} docstrings in {time.perf_counter() - start:.1f} s.", "")

        majority = sizes.most_common(1)[0][0]
        baseline = packages.count(majority) / len(packages)
        show(f"Testing on {len(texts):,} others, where always answering {majority} has an accuracy of {baseline:.4f}:")
        show("", *score_tables(evaluate(model, labelled_array_batches(model, texts, packages)).scores()), "")

        text, package = min(test_set, key=lambda docstring: abs(len(docstring.text) - 160))
        show(f"One of them, from {package}:", "", textwrap.indent(textwrap.fill(text, 90), "    "), "")
        prediction, *words = explanation(model, text)
        show(f"The model says {prediction}.", *words, "", _NEXT_STEPS)


def split_docstrings() -> tuple[list[Docstring], list[Docstring]]:
    """The training set, and a fifth as the test set. No two begin with the same words."""
    found = [(prefix, Docstring(text, package)) for package in PACKAGES for prefix, text in _sample(package).items()]
    counts = Counter(prefix for prefix, _ in found)
    distinct = [docstring for prefix, docstring in found if counts[prefix] == 1]
    return [docstring for row, docstring in enumerate(distinct) if row % 5], distinct[::5]


def _sample(package: str) -> dict[str, str]:
    texts = islice(_prose(package), _MAX_PER_PACKAGE)
    return {" ".join(text.lower().split()[:_MIN_WORDS]): text for text in texts}


def _prose(package: str) -> Iterator[str]:
    """The docstrings, up to their parameters and examples, whose layout would leak the label."""
    for path in _source_files(package):
        for docstring in _DOCSTRING.findall(path.read_text("utf-8", "replace")):
            words = _SECTION.split(docstring, maxsplit=1)[0].split()
            if len(words) >= _MIN_WORDS:
                yield " ".join(words)


def _source_files(package: str) -> list[Path]:
    """The package's modules, in a fixed pseudo-random order, so that the first few are representative."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return []
    folder = Path(spec.origin).parent
    modules = [module for path in folder.rglob("*.py") if "tests" not in (module := path.relative_to(folder)).parts]
    return [folder / module for module in sorted(modules, key=lambda module: zlib.crc32(module.as_posix().encode()))]
