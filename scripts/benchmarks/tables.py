"""Results as Markdown tables, and the page that shows them."""

import re
from collections.abc import Sequence
from typing import NamedTuple, SupportsFloat


class Table(NamedTuple):
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)

    def placed_in(self, page: str) -> str:
        """The page with this table between its marks, or at the end if it has none."""
        start, end = f"<!-- {self.name} -->\n", f"<!-- /{self.name} -->\n"
        block = f"{start}\n{self.markdown()}\n{end}"
        marks = f"{re.escape(start)}.*?{re.escape(end)}"
        page, found = re.subn(marks, lambda _: block, page, flags=re.DOTALL)
        return page if found else f"{page}\n{block}"


def figure(value: float) -> str:
    """Three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, size = next((u for u in (("s", 1), ("ms", 1e-3)) if seconds >= u[1]), ("µs", 1e-6))
    return f"{figure(seconds / size)} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def ratio(value: float) -> str:
    return f"{value:.1f}×" if value < 10 else f"{value:,.0f}×"


def percent(share: SupportsFloat, digits: int = 2) -> str:
    return f"{100 * float(share):.{digits}f}"
