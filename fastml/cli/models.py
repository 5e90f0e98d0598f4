"""Getting hold of a model. Numba loads here, and no sooner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numba.core import event

import fastml
from fastml.cli.output import note
from fastml.text.classifier import TextClassifier


def load_classifier(path: Path, threads: int | None = None) -> TextClassifier:
    model = fastml.load(path)
    if not isinstance(model, TextClassifier):
        raise ValueError(f"{path}: The command needs a TextClassifier, but this is a {type(model).__name__}.")
    return model.set_params(n_jobs=threads, verbose=False)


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
