"""The stopping rule of the iterative fits: stop once the loss has not improved for some iterations in a row."""

import math


class EarlyStopping:
    """Counts the latest iterations that failed to bring the loss more than `tol` below the best so far.

    With `strict=False`, a gain of exactly `tol` is an improvement, as in scikit-learn's SGD. With `cumulative`, the
    best loss moves only on an improvement, so that gains below `tol` can add up to one.
    """

    def __init__(self, patience: float, tol: float, *, strict: bool = True, cumulative: bool = False) -> None:
        self._patience, self._tol, self._strict, self._cumulative = patience, tol, strict, cumulative
        self._best, self.n_stalled = math.inf, 0

    def update(self, loss: float) -> None:
        target = self._best - self._tol
        has_improved = loss < target if self._strict else not loss > target
        self.n_stalled = 0 if has_improved else self.n_stalled + 1
        if has_improved or not self._cumulative:
            self._best = min(self._best, loss)

    @property
    def should_stop(self) -> bool:
        return self.n_stalled >= self._patience
