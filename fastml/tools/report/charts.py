"""Small charts as inline SVG. Their colours come from the style sheet."""

import math
from typing import NamedTuple

import numpy as np

from fastml.runtime.arrays import Array
from fastml.tools.report.markup import Content, Html, tag

_WIDTH, _HEIGHT = 340, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 322, 10, 246


class ChartAxis(NamedTuple):
    title: str
    low: float = 0.0
    high: float = 1.0
    is_percent: bool = True

    @classmethod
    def of_percentages(cls, title: str, low: float, high: float) -> "ChartAxis":
        """Widened to round numbers."""
        step = _round_step(high - low)
        return cls(title, step * math.floor(low / step + 1e-9), step * math.ceil(high / step - 1e-9))

    @classmethod
    def of_numbers(cls, title: str, values: Array) -> "ChartAxis":
        low, high = float(values.min()), float(values.max())
        margin = max((high - low) / 25, abs(high) / 1e5) or 1.0  # Ticks must differ within six digits.
        return cls(title, low - margin, high + margin, is_percent=False)

    def ticks(self) -> list[tuple[float, str]]:
        step = _round_step(self.high - self.low)
        values = step * np.arange(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(value, f"{100 * value:g}%" if self.is_percent else _abbreviated(value)) for value in values.tolist()]

    def to_pixels(self, values: Array | float, start: int, stop: int) -> Array:
        return np.round(start + (stop - start) * np.clip((values - self.low) / (self.high - self.low), 0, 1), 1)


class Chart:
    """The `kind` of a mark is its CSS class."""

    def __init__(self, x: ChartAxis, y: ChartAxis) -> None:
        self._x, self._y = x, y
        self._marks: list[Html] = []
        for value, text in x.ticks():
            self.line([value, value], [y.low, y.high], "grid")
            self._marks.append(tag("text", text, x=self._pixel_x(value), y=_BOTTOM + 17))
        for value, text in y.ticks():
            self.line([x.low, x.high], [value, value], "grid")
            self._marks.append(tag("text", text, x=_LEFT - 6, y=self._pixel_y(value), dy=4, class_="end"))
        self._marks.append(tag("text", x.title, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 6))
        self._marks.append(tag("text", y.title, transform=f"translate(11 {(_TOP + _BOTTOM) // 2}) rotate(-90)"))

    def line(self, xs: Array | list[float], ys: Array | list[float], kind: str) -> None:
        points = np.column_stack([self._pixel_x(np.asarray(xs)), self._pixel_y(np.asarray(ys))])
        is_kept = np.ones(len(points), bool)
        is_kept[1:-1] = np.diff(points[:-1].round(), axis=0).any(axis=1)  # One point in a pixel is enough.
        self._marks.append(tag("polyline", points=" ".join(f"{x:g},{y:g}" for x, y in points[is_kept]), class_=kind))

    def dot(self, x: float, y: float, radius: float, kind: str, tooltip: str | None = None) -> None:
        place = {"cx": self._pixel_x(x), "cy": self._pixel_y(y), "r": round(radius, 1)}
        self._marks.append(tag("circle", tooltip and tag("title", tooltip), **place, class_=kind))

    def column(self, left: float, right: float, height: float, kind: str, tooltip: str | None = None) -> None:
        x, y = self._pixel_x(left) + 1, self._pixel_y(height)
        size = {"width": f"{self._pixel_x(right) - x - 1:.1f}", "height": f"{_BOTTOM - y:.1f}"}
        self._marks.append(tag("rect", tooltip and tag("title", tooltip), x=f"{x:.1f}", y=y, **size, class_=kind))

    def figure(self, key: str, heading: str, caption: Content, *more: Content) -> Html:
        picture = tag("svg", self._marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=heading)
        return tag("figure", tag("h2", heading), picture, more, tag("figcaption", caption, class_="note"), id=key)

    def _pixel_x(self, values: Array | float) -> Array:
        return self._x.to_pixels(values, _LEFT, _RIGHT)

    def _pixel_y(self, values: Array | float) -> Array:
        return self._y.to_pixels(values, _BOTTOM, _TOP)


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, of which up to six fill `span`."""
    unit = 10.0 ** math.floor(math.log10(span / 6))
    return next(factor * unit for factor in (1, 2, 5, 10) if 6 * factor * unit >= span * (1 - 1e-9))


def _abbreviated(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1000 * size and len(text := f"{value / size:g}") <= 4:
            return text + suffix
    return f"{value:g}"
