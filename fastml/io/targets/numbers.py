"""Cells as numbers, the way programs and spreadsheets write them."""

import math
import re
from contextlib import suppress

import numpy as np

from fastml.core.errors import warn
from fastml.core.files import StrPath
from fastml.core.memory import Array
from fastml.io.batches import Cell, Cells, RowError

_PLAIN = re.compile(r"[-+.0-9eE ]*+")
_STYLES = {  # By decimal mark. Spaces, apostrophes or the other mark may part the thousands.
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{other} '’\xa0\u202f]\d{{3}})++|\d*+)(?:[{mark}]\d*+)?(?:[eE][-+]?\d++)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
_NOT_IN_FLOAT = re.compile(r"[^-+\deE.,]")


class NumberColumn:
    """One column of one file. It has one decimal mark, which is what settles whether 1,250 is more than 2."""

    def __init__(self, role: str, remedy: str) -> None:
        self._role, self._remedy = role, remedy
        self._mark: str | None = None
        self._is_settled = False
        self._doubtful: Cell | None = None

    def read(self, cells: Cells, error: RowError, lowest: float = -math.inf) -> Array:
        """A finite number for each row."""
        values = self._plain(cells)
        if values is None:
            values = self._styled(cells, error)
        numbers = values[cells.codes]
        if (is_bad := ~np.isfinite(numbers) | (numbers < lowest)).any():
            row = int(is_bad.argmax())
            kind = "a finite number" if lowest == -math.inf else f"a finite number of {lowest:g} or more"
            raise error(f"The {self._role} {_shown(cells.values[cells.codes[row]])} is not {kind}. {self._remedy}", row)
        self._note_doubts(cells)
        return numbers

    def is_at_odds_with(self, later: "NumberColumn | None") -> bool:
        """Whether later rows, which were read apart or (None) refused, would read otherwise after these."""
        return self._mark is not None and (later is None or later._mark not in (None, self._mark))

    def absorb(self, later: "NumberColumn") -> None:
        self._mark, self._doubtful = self._mark or later._mark, self._doubtful or later._doubtful
        self._is_settled |= later._is_settled

    def warn_of_unsettled_points(self, path: StrPath) -> None:
        """Warn if every point in the column might as well part thousands."""
        if self._doubtful and not self._is_settled:
            warn(
                UserWarning,
                f"{path}: Took the point in the {self._role} {_shown(self._doubtful)} for a decimal mark. "
                "If it parts thousands, write the numbers without it.",
            )

    def _note_doubts(self, cells: Cells) -> None:
        for cell in cells.values:
            if self._is_settled:
                return
            if "." in cell or "," in cell:
                self._is_settled = len(_readings(cell)) == 1
                self._doubtful = self._doubtful or cell

    def _plain(self, cells: Cells) -> Array | None:
        """The usual case, at the speed of `float`."""
        with suppress(TypeError, ValueError):
            joined = " ".join(cells.values)  # type: ignore[arg-type]
            if _PLAIN.fullmatch(joined) and not (self._mark == "," and "." in joined):
                values = np.array(cells.values, np.float64)
                self._mark = "." if "." in joined else self._mark
                return values
        return None

    def _styled(self, cells: Cells, error: RowError) -> Array:
        readings = [_readings(cell) for cell in cells.values]
        self._mark = self._mark or next((next(iter(by_mark)) for by_mark in readings if len(by_mark) == 1), None)
        if self._mark is None and not any("," in cell for cell in cells.values):
            self._mark = "." if any("." in cell for cell in cells.values) else None
        values = np.full(len(readings), np.nan)
        for code, by_mark in enumerate(readings):
            possible = {value for mark, value in by_mark.items() if self._mark in (None, mark)}
            if len(possible) == 1:
                values[code] = possible.pop()
            elif by_mark:
                doubt = (
                    "could have a decimal mark or a thousands mark"
                    if possible
                    else "has another decimal mark than earlier ones"
                )
                problem = f"The {self._role} {_shown(cells.values[code])} {doubt}. Write numbers as in 1234.5."
                raise error(problem, int((cells.codes == code).argmax()))
        return values


def _readings(cell: Cell) -> dict[str, float]:
    """The value of a cell under each decimal mark that it allows."""
    readings = {}
    if isinstance(cell, str):
        cell = cell.strip().replace("−", "-")
        for mark, other in ".,", ",.":
            if _STYLES[mark].fullmatch(cell):
                with suppress(ValueError):  # It has no digits.
                    readings[mark] = float(_NOT_IN_FLOAT.sub("", cell).replace(other, "").replace(mark, "."))
    return readings


def _shown(cell: Cell) -> str:
    return f"{cell if isinstance(cell, str) else list(cell)!r:.80}"
