"""Getting hold of a model. Numba loads here, and no sooner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numba.core import event

from fastml.cli.console import note
from fastml.tools.loading import as_auto_estimator
from fastml.training.fitted_model import FittedModel


def load_model(path: Path, threads: int | None = None, *, verbose: bool = False) -> FittedModel:
    return as_auto_estimator(path).model_._replace(n_jobs=threads, verbose=verbose)


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Explain the wait, if a kernel turns out not to be in the cache."""
    with event.install_listener("numba:compile", _Announcer()):
        yield


class _Announcer(event.Listener):
    has_spoken = False

    def on_start(self, _: object) -> None:
        if not self.has_spoken:
            self.has_spoken = True
            note("Compiling for this machine. This takes some seconds, and later runs reuse the result.")

    def on_end(self, _: object) -> None:
        pass
