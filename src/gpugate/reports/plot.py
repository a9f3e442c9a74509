"""Draws a comparison: for each rung, every pass of both sides, and the change with its interval."""

from html import escape
from math import floor, isfinite, log10
from statistics import median

from gpugate.model.status import Comparison, Rung
from gpugate.reports.text import one_line

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 480, 24, 456, 62, 76
_STYLE = """\
svg { --ink: #1f2328; --paper: #fff; --rule: #d1d9e0; --new: #0969da; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --ink: #e6edf3; --paper: #0d1117; --rule: #3d444d; --new: #58a6ff } }
text { fill: var(--ink); paint-order: stroke; stroke: var(--paper); stroke-width: 4px }
.paper { fill: var(--paper) } .grid { stroke: var(--rule) } .zero { stroke: var(--ink) }
.old { fill: none; stroke: var(--ink) } .new { fill: var(--new) }
.span { fill: none; stroke: var(--new); stroke-width: 2 }"""


def draw(result: Comparison) -> str:
    rows = [(rung, *_passes(rung)) for rung in result.rungs]
    values = [value for rung, old, new in rows for value in (rung.low, rung.high, *old, *new) if isfinite(value)]
    low, high = min([-0.02, *values]), max([0.02, *values])
    low, high = low - (high - low) / 20, high + (high - low) / 20
    bottom = _TOP + _ROW * len(rows)

    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (max(low, min(high, value)) - low) / (high - low), 1)

    shapes = [
        f'<rect class="paper" width="{_WIDTH}" height="{bottom + 46}"/>',
        _old(_LEFT + 4, 16) + _text(_LEFT + 14, 20, f"a pass of {one_line(result.baseline, 60)} (baseline)"),
        _new(_LEFT + 4, 36) + _text(_LEFT + 14, 40, f"a pass of {one_line(result.candidate, 60)} (candidate)"),
        _text(_WIDTH / 2, bottom + 38, "Time against the baseline; left is faster. Bars are intervals.", "middle"),
    ]
    for tick in _ticks(low, high):
        shapes.append(f'<path class="{"grid" if tick else "zero"}" d="M{x(tick)} {_TOP - 6}V{bottom}"/>')
        shapes.append(_text(x(tick), bottom + 16, f"{tick * 100:+g}%" if tick else "0", "middle"))
    for index, (rung, old, new) in enumerate(rows):
        y = _TOP + _ROW * index
        shapes.append(f'<path class="grid" d="M{_LEFT} {y - 6}H{_RIGHT}"/>')
        shapes.append(_text(_LEFT, y + 10, f"{one_line(rung.name, 40)}: {rung.change:+.1%}, {rung.direction}"))
        shapes += [_old(x(value), y + 24) for value in old] + [_new(x(value), y + 36) for value in new]
        span = f"M{x(rung.low)} {y + 46}v8m0 -4H{x(rung.high)}m0 -4v8M{x(rung.change)} {y + 44}v12"
        shapes.append(f'<path class="span" d="{span}"/>')
    title = escape(one_line(f"{result.candidate} against {result.baseline}: {result.direction}"))
    size = f'width="{_WIDTH}" height="{bottom + 46}" viewBox="0 0 {_WIDTH} {bottom + 46}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>{title}</title><style>{_STYLE}</style>'
    return "\n".join([head, *shapes, "</svg>\n"])


def _passes(rung: Rung) -> tuple[list[float], list[float]]:
    """Both sides' passes, as changes from the baseline's median."""
    centre = median(rung.baseline) if rung.baseline else 0
    if centre <= 0:
        return [], []
    return [time / centre - 1 for time in rung.baseline], [time / centre - 1 for time in rung.candidate]


def _ticks(low: float, high: float) -> list[float]:
    decade = 10.0 ** floor(log10((high - low) / 7))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= 7.01)
    return [step * index for index in range(floor(low / step) + 1, floor(high / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def _old(x: float, y: float) -> str:
    return f'<circle class="old" cx="{x}" cy="{y}" r="3.5"/>'


def _new(x: float, y: float) -> str:
    return f'<rect class="new" x="{x - 3.5:.1f}" y="{y - 3.5}" width="7" height="7"/>'
