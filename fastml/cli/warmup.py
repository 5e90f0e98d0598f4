"""`fastml warmup`: fill the compile cache for a model."""

from pathlib import Path

import click

from fastml.cli import options
from fastml.cli.console import show
from fastml.core.display import escaped


@click.command("warmup")
@options.model
@click.option("--this-cpu-only", is_flag=True, help="Skip the portable copy, which runs on any CPU.")
def warmup_command(model_path: Path, this_cpu_only: bool) -> None:
    """Precompile what a model needs to predict and explain.

    Run it while building a container image, so that no process in that image waits for the compiler.
    """
    from fastml.tools.warmup import warmup

    folder = warmup(model_path, portable=not this_cpu_only)
    show(f"The code for {escaped(model_path)} is compiled, and stored in {escaped(folder)}")
