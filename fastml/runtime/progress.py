"""Progress bars on standard error, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]


def no_progress(steps: int) -> None:
    """The callback to use when no bar is shown."""


@contextmanager
def progress_bar(title: str, total: int | None, unit: str, *, wanted: bool = True) -> Iterator[Advance]:
    """Yield a function that advances a bar. Any thread may call it."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield no_progress
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=f" {unit}", unit_scale=(total or 0) > 9999, leave=False) as bar:
        yield bar.update
