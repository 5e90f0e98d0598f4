"""What `fastml test --report` costs."""

from functools import partial

import fastml
from benchmarks.compare.data import LARGE_SETS, Data
from benchmarks.compare.measure import best_of_several, run_python
from benchmarks.compare.report import Table, at_most, duration


def page(data: Data) -> Table:
    table = Table(
        "The report page",
        "The whole of `fastml test --report` on a plain file, with a warm compile cache, compared with `fastml test` "
        "alone. The larger files repeat the test rows ten times.",
        ["Data", "Rows", "Without the page", "With it", "Page", "Peak memory"],
    )
    file, html = data.scratch / "page.tsv", data.scratch / "page.html"
    for name in LARGE_SETS:
        (train, test), model = data.splits(name), data.scratch / "page.model"
        fastml.TextClassifier().fit(*train).save(model)
        lines = "".join(map("{}\t{}\n".format, test.labels, test.texts))
        plain = partial(run_python, "-m", "fastml", "test", model, file)
        for factor in (1, 10):
            file.write_text("label\ttext\n" + factor * lines, "utf-8")
            if factor == 1:
                plain("--report", html)
            alone, usage = best_of_several(plain), best_of_several(partial(plain, "--report", html))
            seconds, megabytes = usage.seconds, html.stat().st_size / 1e6
            cells = duration(seconds), f"{megabytes:.2f} MB"
            if (name, factor) == ("imdb", 1):
                cells = at_most(seconds, 5, "{:.2f} s"), at_most(megabytes, 2, "{:.2f} MB")
            table.add(
                name, f"{factor * len(test.texts):,}", duration(alone.seconds), *cells, f"{usage.peak_mb:,.0f} MB"
            )
    return table
