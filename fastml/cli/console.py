"""The standard streams: results on stdout, and messages on stderr with control characters escaped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from fastml.core.display import escaped
from fastml.runtime.files import check_not_standard_output, regular_file_behind


def show(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def note(message: str) -> None:
    clear_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(clear_bar + escaped(message), file=sys.stderr, flush=True)


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"


def file_or_stdin(file: Path | None) -> Path | BufferedIOBase:
    return file or standard_input("Type one row in each line.")


def standard_input(prompt: str) -> BufferedIOBase:
    if sys.stdin.isatty():
        note(f"{prompt} Ctrl-D ends.")
    elif status := regular_file_behind(sys.stdin):
        check_not_standard_output("standard input", status, regular_file_behind(sys.stdout))
    return cast(BufferedIOBase, sys.stdin.buffer)


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Explain the wait, if a kernel turns out not to be in the cache."""
    from numba.core import event

    class Listener(event.Listener):
        is_announced = False

        def on_start(self, _: object) -> None:
            if not self.is_announced:
                self.is_announced = True
                note("Compiling for this machine. This takes some seconds, and later runs reuse the result.")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
