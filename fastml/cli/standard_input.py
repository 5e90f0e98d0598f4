"""Standard input, for the commands that may go without a FILE."""

import sys
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from fastml.cli.console import note


def file_or_standard_input(file: Path | None) -> Path | BufferedIOBase:
    if file is None and sys.stdin.isatty():
        note("Type one row in each line. Ctrl-D ends.")
    return file or cast(BufferedIOBase, sys.stdin.buffer)
