"""The README's chart: a panel of bars for each workload, as SVG."""

from xml.sax.saxutils import escape

_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW = 440, 185, 185, 20
_COLOURS = {"arcp": "#2563eb", "official": "#f59e0b", "floor": "#9ca3af"}


def draw(medians: dict[tuple[str, str], float], titles: dict[str, str]) -> str:
    workloads = list(dict.fromkeys(workload for _, workload in medians))
    panel_height = (len(medians) // len(workloads) + 2) * _ROW
    width, height = 2 * _PANEL_WIDTH, (len(workloads) + 1) // 2 * panel_height + _ROW // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="system-ui, sans-serif" font-size="12" fill="#111827">',
        f'<rect width="{width}" height="{height}" rx="8" fill="white"/>',
    ]
    for index, workload in enumerate(workloads):
        figures = {name: value for (name, which), value in medians.items() if which == workload}
        better = "lower" if workload == "W1" else "higher"
        parts += (
            f'<g transform="translate({index % 2 * _PANEL_WIDTH} {index // 2 * panel_height})">',
            f'<text x="12" y="24" font-weight="600">{workload}: {titles[workload]} '
            f"({better} is better)</text>",
            *_bars(figures),
            "</g>",
        )
    return "\n".join([*parts, "</svg>\n"])


def _bars(figures: dict[str, float]) -> list[str]:
    bars = []
    for row, (name, value) in enumerate(figures.items(), 2):
        y, length = row * _ROW + 6, value / max(figures.values()) * _BAR_WIDTH
        colour = next(colour for start, colour in _COLOURS.items() if name.startswith(start))
        bars.append(
            f'<text x="{_LABEL_WIDTH}" y="{y}" text-anchor="end">{escape(name)}</text>'
            f'<rect x="{_LABEL_WIDTH + 8}" y="{y - 11}" width="{length:.1f}" height="14" '
            f'fill="{colour}"/>'
            f'<text x="{_LABEL_WIDTH + 12 + length:.1f}" y="{y}">{value:,.0f}</text>'
        )
    return bars
