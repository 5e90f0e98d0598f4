"""Getting hold of a model. Numba loads here, and no sooner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import event

import fastml
from fastml.cli.output import note
from fastml.pipeline.model import PipelineModel


def load_model(path: Path, threads: int | None = None) -> Any:
    model = fastml.load(path)
    if not isinstance(model, PipelineModel):
        raise ValueError(
            f"{path}: This is a {type(model).__name__}, which works only in Python. "
            "The command needs a model like those of fastml train, such as a TextClassifier."
        )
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
