"""Results on standard output and messages on standard error, in which the user's text is only ever text."""

import sys

from fastml.core.display import escaped


def show(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def note(message: str) -> None:
    clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear_bar + escaped(message), file=sys.stderr, flush=True)


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"
