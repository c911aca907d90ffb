"""What every section is given: it picks the rows, prints each as it is measured, and keeps the results."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from table import Figures, Row, Table
from toolchain import Failure, Toolchain

Job = tuple[str, str, Callable[[], Figures]]  # a row's name, its sizes, and how to measure it
NAME_WIDTH = 34


@dataclass
class Runner:
    toolchain: Toolchain
    patterns: list[str]
    rounds: int
    use_torch: bool
    tables: list[Table] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def wants(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)

    def fill(self, table: Table, jobs: Iterable[Job]) -> None:
        """A row that fails is reported and left out, and the others still run."""
        chosen = [job for job in jobs if self.wants(job[0])]
        if not chosen:
            return

        def print_line(name: str, cells: list[str], sizes: str) -> None:
            padded = (cell.rjust(max(len(column), 7) + 2) for cell, column in zip(cells, table.columns))
            print(f"{name:{NAME_WIDTH}}{''.join(padded)}  {sizes}".rstrip(), flush=True)

        self.tables.append(table)
        print(f"\n{table.name}: {table.caption}")
        print_line("", table.columns, "")
        for name, sizes, measure in chosen:
            try:
                table.rows.append(Row(name, sizes, measure()))
                print_line(name, table.cells(table.rows[-1]), sizes)
            except Failure as failure:
                self.failures.append(f"{table.name} {name}: {failure}")
                print(f"FAILED {self.failures[-1]}", file=sys.stderr)
        if summary := table.summary():
            print(summary)
