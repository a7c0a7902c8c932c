"""The tables as LaTeX."""

import pandas as pd

from relgraph.evaluation.formats import format_cell, to_latex

_GRIDS = ("evasion", "auroc")
_PAGE_CHARACTERS, _PADDING = 68, 3  # of LaTeX's article class


def latex_table(name: str, table: pd.DataFrame) -> str:
    """A grid of detectors and attacks is cut into blocks that fit a page."""
    if name not in _GRIDS:
        return to_latex(table)
    keys = ["experiment", "detector"]
    blocks = []
    for experiment, rows in table.groupby("experiment", sort=False):
        grid = rows.set_index(keys).droplevel(0).dropna(axis=1, how="all")
        grid = grid.mul(100).round().astype("Int64") if name == "evasion" else grid
        if table["experiment"].nunique() > 1:
            grid = grid.rename_axis(f"detector on {experiment}")
        blocks += [to_latex(grid[columns].reset_index()) for columns in _by_page(grid)]
    return "\n\\medskip\n\n".join(f"\\noindent\n{block}" for block in blocks)


def _by_page(grid: pd.DataFrame) -> list[list[str]]:
    def width(title: object, cells: pd.Index | pd.Series) -> int:
        return max(len(format_cell(value)) for value in (title, *cells)) + _PADDING

    room, pages = _PAGE_CHARACTERS - width(grid.index.name, grid.index), [list[str]()]
    for attack in grid.columns:
        if pages[-1] and sum(width(name, grid[name]) for name in (*pages[-1], attack)) > room:
            pages.append([])
        pages[-1].append(attack)
    return pages
