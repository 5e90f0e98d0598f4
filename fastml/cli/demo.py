"""`fastml demo`"""

import textwrap
import time
from collections import Counter

import click

from fastml.cli.console import show
from fastml.cli.docstrings import split_docstrings
from fastml.cli.evaluate import measure, score_tables
from fastml.cli.explain import explanation

_NEXT_STEPS = """\
To learn from your own texts, save them in a CSV file with the columns text and label. Then run:

    fastml train train.csv -o my.model
    fastml test my.model test.csv
    fastml predict my.model new.csv
    fastml explain my.model "any text"\
"""


@click.command()
def demo() -> None:
    """Learn which installed package a docstring comes from.

    It needs no download, and writes no model file.
    """
    from fastml.auto.text import TextClassifier
    from fastml.cli.inputs import Run
    from fastml.cli.models import announcing_compilation
    from fastml.core.labels import as_labels

    training, held_out = split_docstrings()
    sizes = Counter(docstring.package for docstring in training)
    if len(sizes) < 2:
        raise ValueError("The demo reads the source files of NumPy, SciPy and others, and they are not installed.")
    show(f"Which package does a docstring come from: {', '.join(sizes)}?")
    texts, packages = zip(*held_out, strict=True)
    with announcing_compilation():
        start = time.perf_counter()
        model = TextClassifier(verbose=True).fit(*zip(*training, strict=True)).model_
        show(f"Trained on {len(training):,} docstrings in {time.perf_counter() - start:.1f} s.", "")

        largest = sizes.most_common(1)[0][0]
        baseline = packages.count(largest) / len(packages)
        show(f"Testing on {len(texts):,} others, where always answering {largest} has an accuracy of {baseline:.4f}:")
        show("", *score_tables(measure(model, [Run(texts, as_labels(packages, len(texts)), None)])), "")

        text, package = min(held_out, key=lambda docstring: abs(len(docstring.text) - 160))
        show(f"One of them, from {package}:", "", textwrap.indent(textwrap.fill(text, 90), "    "), "")
        verdict, *words = explanation(model, text)
        show(f"The model says {verdict}.", *words, "", _NEXT_STEPS)
