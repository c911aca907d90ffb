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
    judged: str = ""  # the column to summarise
    lower_is_better: bool = False
    rows: list[Row] = field(default_factory=list)

    def cells(self, row: Row) -> list[str]:
        return [show(row.figures[column]) if column in row.figures else "-" for column in self.columns]

    def scores(self) -> dict[str, float]:
        return {row.name: row.figures[self.judged] for row in self.rows if self.judged in row.figures}

    def summary(self) -> str:
        scores = self.scores()
        if not scores:
            return ""
        worst = (max if self.lower_is_better else min)(scores, key=lambda name: scores[name])
        mean = geometric_mean(scores.values())
        return f'Column "{self.judged}": geometric mean {mean:.2f}, worst {scores[worst]:.2f} ({worst}).'


def show(figure: float) -> str:
    if isinstance(figure, int) or figure >= 100:
        return f"{figure:,.0f}"
    return f"{figure:.{1 if figure >= 10 else 2 if figure >= 0.1 else 3}f}"
