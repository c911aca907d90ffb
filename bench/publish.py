"""Puts one run's results into a Markdown page, and draws its chart beside the page.

Each table replaces what lies between <!-- NAME --> and <!-- end -->. The rest of the page is kept.
Example: python3 bench/publish.py run.json docs/speed.md
"""

import argparse
import json
import re
import sys
from pathlib import Path

from chart import draw
from table import Row, Table

MARKED = re.compile(r"^<!-- (\w+) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def grid(heading: list[str], alignment: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heading, alignment, *rows])


def markdown(table: Table) -> str:
    rows = [[row.name, row.sizes, *table.cells(row)] for row in table.rows]
    body = grid(["Workload", "Sizes", *table.columns], ["---", "---", *["---:"] * len(table.columns)], rows)
    return "\n\n".join(filter(None, [table.caption, body, table.summary()]))


def publish(results_file: Path, page: Path) -> None:
    results = json.loads(results_file.read_text())
    if results["failures"]:
        raise ValueError(f"the run had failures, the first being {results['failures'][0]}")
    tables = {
        each["name"]: Table(**each | {"rows": [Row(**row) for row in each["rows"]]}) for each in results["tables"]
    }
    texts = {name: markdown(table) for name, table in tables.items()}
    texts["machine"] = grid(["", "Used"], ["---", "---"], [list(pair) for pair in results["machine"].items()])
    old = page.read_text()
    if not MARKED.search(old):
        raise ValueError(f"{page} has no markers")
    # All figures on a page come from one run, so none may be left over from an earlier one.
    if missing := [name for name in MARKED.findall(old) if name not in texts]:
        raise ValueError(f"the run lacks these tables: {', '.join(missing)}")
    page.write_text(MARKED.sub(lambda found: f"<!-- {found[1]} -->\n\n{texts[found[1]]}\n\n<!-- end -->", old))
    if "race" in MARKED.findall(old):
        page.with_suffix(".svg").write_text(draw(tables["race"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="a file written by the suite's --json")
    parser.add_argument("page", type=Path)
    options = parser.parse_args()
    try:
        publish(options.results, options.page)
    except (OSError, ValueError) as error:
        sys.exit(f"publish: {error}")


if __name__ == "__main__":
    main()
