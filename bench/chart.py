"""Draws the race as an SVG chart: a group of bars for each workload, with the fastest contender as 1."""

from html import escape

from table import Table, show

# From Okabe and Ito's palette, which readers who are colour-blind can tell apart.
COLOURS = {
    "ckgen": "#0072b2",
    "hand.c": "#555555",
    "plain C": "#009e73",
    "PyTorch": "#e69f00",
    "torch.compile": "#cc79a7",
}
PANELS, PANEL_WIDTH, TITLE_HEIGHT, BAR_HEIGHT, GAP, MARGIN, HEADING = 3, 290, 20, 15, 16, 16, 44
LABEL_WIDTH, LONGEST_BAR = 88, 150


def text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{" " if attributes else ""}{attributes}>{escape(words)}</text>'


def panel(title: str, speeds: dict[str, float]) -> list[str]:
    """Each bar has its own label and figure, so the chart needs neither a legend nor an axis."""
    shapes = [text(0, 12, title, 'font-weight="bold"')]
    for place, (contender, speed) in enumerate(speeds.items()):
        share, top = speed / max(speeds.values()), TITLE_HEIGHT + place * BAR_HEIGHT
        length = max(1, round(share * LONGEST_BAR))
        shapes += [
            text(0, top + 10, contender),
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="12" fill="{COLOURS[contender]}"/>',
            text(LABEL_WIDTH + length + 5, top + 10, show(share)),
        ]
    return shapes


def draw(race: Table) -> str:
    rivals = [name for name in COLOURS if name in race.columns]
    panel_height = TITLE_HEIGHT + (1 + len(rivals)) * BAR_HEIGHT + GAP
    width, height = 2 * MARGIN + PANELS * PANEL_WIDTH, HEADING + -(-len(race.rows) // PANELS) * panel_height
    title = "Speed on one core, with each workload's fastest contender as 1. Longer is faster."
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="12" fill="#222222">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',  # for pages with a dark theme
        text(MARGIN, 26, title, 'font-size="14"'),
    ]
    for place, row in enumerate(race.rows):
        speeds = {"ckgen": 1.0} | {name: row.figures[name] for name in rivals if name in row.figures}
        left, top = MARGIN + place % PANELS * PANEL_WIDTH, HEADING + place // PANELS * panel_height
        shapes += [f'<g transform="translate({left} {top})">', *panel(row.name, speeds), "</g>"]
    return "\n".join([*shapes, "</svg>\n"])
