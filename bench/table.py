"""A section's results, as they are printed, saved in JSON and read back for the docs."""

from dataclasses import dataclass, field
from statistics import geometric_mean

Figures = dict[str, float]  # by column


@dataclass
class Row:
    name: str
    sizes: str
    figures: Figures


@dataclass
class Table:
    name: str
    caption: str
    columns: list[str]
    judged: str | list[str] = ""  # the column or columns to summarise
    lower_is_better: bool = False
    rows: list[Row] = field(default_factory=list)

    def cells(self, row: Row) -> list[str]:
        return [show(row.figures[column]) if column in row.figures else "-" for column in self.columns]

    def scores(self, column: str) -> dict[str, float]:
        return {row.name: row.figures[column] for row in self.rows if column in row.figures}

    def summarise(self, column: str) -> str:
        scores = self.scores(column)
        worst = (max if self.lower_is_better else min)(scores, key=lambda name: scores[name])
        mean = geometric_mean(scores.values())
        return f'Column "{column}": geometric mean {mean:.2f}, worst {scores[worst]:.2f} ({worst}).'

    def summary(self) -> str:
        columns = [self.judged] if isinstance(self.judged, str) else self.judged
        return "\n".join(self.summarise(column) for column in columns if self.scores(column))


def show(figure: float) -> str:
    if isinstance(figure, int) or figure >= 100:
        return f"{figure:,.0f}"
    return f"{figure:.{1 if figure >= 10 else 2 if figure >= 0.1 else 3}f}"
