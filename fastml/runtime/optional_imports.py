"""Importing optional dependencies."""

from importlib import import_module
from typing import Any


def import_optional(module: str, needed_for: str) -> Any:
    """Import an optional module, or raise an error that says how to install it."""
    package = module.partition(".")[0]
    try:
        import_module(package)
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{needed_for} need {package}: run `pip install {package}`.") from error


def axes_or_new(ax: Any) -> Any:
    """`ax`, or the axes of a new figure if it is None."""
    return import_optional("matplotlib.pyplot", "Plots").subplots(layout="constrained")[1] if ax is None else ax
