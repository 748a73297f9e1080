"""The chart: bars on a transparent ground, in colours that hold on a light page and a dark one."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.groups.caching import Caching
from benchmarks.section import medians

_TEXT, _OURS, _PEER = "#767d86", "#2f81f7", "#9aa3ad"
_WIDTH, _LABELS, _BARS, _ROW = 720, 210, 360, 24
_NAMES = {
    "ours": "this library",
    "ours-decoded": "this library, all decoded",
    "ours-ungathered": "this library, gather=0",
    "lightkube": "lightkube",
    "official": "official informer",
    "kopf": "kopf",
}


class _Panel(NamedTuple):
    title: str
    form: str
    values: dict[str, float]


def render(data: Caching) -> str:
    listings = {name: medians(samples) for name, samples in data.listings.items()}
    # A contender that ran out of time did less work, so its bar would mislead.
    done = {name: each for name, each in listings.items() if each.objects == data.pods}
    events = {name: medians(samples).microseconds_each for name, samples in data.events.items()}
    panels = [
        _Panel(f"CPU to cache {data.pods:,} Pods", "{:.2f} s", {n: done[n].cpu for n in done}),
        _Panel("Memory held", "{:,.0f} MB", {name: done[name].held_mb for name in done}),
        _Panel("CPU for one watch event", "{:,.0f} µs", events),
    ]
    shapes: list[str] = []
    top = 0
    for panel in panels:
        for row in _rows(panel):
            top += _ROW
            shapes.append(f'<g transform="translate(0 {top})">{row}</g>')
        top += _ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
            f'viewBox="0 0 {_WIDTH} {top}" role="img" font-size="14" fill="{_TEXT}" '
            'font-family="Helvetica, Arial, DejaVu Sans, sans-serif">',
            "<title>CPU and memory of Python caches of Pods. Shorter is better.</title>",
            *shapes,
            "</svg>\n",
        ]
    )


def _rows(panel: _Panel) -> Iterator[str]:
    yield f'<text x="8" font-size="15" font-weight="bold">{panel.title}</text>'
    bars = sorted((value, name) for name, value in panel.values.items() if name in _NAMES)
    for value, name in bars:
        length = max(1, _BARS * value / bars[-1][0]) if value > 0 else 1
        colour = _OURS if name.startswith("ours") else _PEER
        yield (
            f'<text x="{_LABELS - 10}" text-anchor="end">{_NAMES[name]}</text>'
            f'<rect x="{_LABELS}" y="-13" width="{length:.1f}" height="16" fill="{colour}"/>'
            f'<text x="{_LABELS + length + 8:.1f}">{panel.form.format(value)}</text>'
        )
