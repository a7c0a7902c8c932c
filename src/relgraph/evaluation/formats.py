"""Tables as CSV, Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# pandas' own escapes leave out the last two lines.
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$"}
    | {"[": "{[}", "*": "{*}"}  # which a preceding \\ would take as its options
)


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def to_csv(table: pd.DataFrame) -> str:
    table = table.copy()
    for name in {"note", "file", "method", "module"} & set(table.columns):
        table[name] = table[name].map(spreadsheet_text)
    return str(table.to_csv(index=False, float_format="%.8g", lineterminator="\n"))


def to_markdown(table: pd.DataFrame) -> str:
    cells = _cells(table, lambda text: re.sub(r"([\\|`*\[\]<>&])", r"\\\1", text))
    # Otherwise an experiment named 007 would become 7.
    return f"{cells.to_markdown(index=False, tablefmt='github', disable_numparse=True)}\n"


def to_latex(table: pd.DataFrame) -> str:
    """For the booktabs package."""
    alignment = "".join("r" if dtype.kind in "fi" else "l" for dtype in table.dtypes)
    cells = _cells(table, lambda text: text.translate(_LATEX_ESCAPES))
    with pd.option_context("styler.render.max_elements", cells.size + 1):  # or rows are cut off
        return str(cells.to_latex(index=False, column_format=alignment))


def format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())


def _cells(table: pd.DataFrame, escape: Callable[[str], str]) -> pd.DataFrame:
    return table.map(lambda value: escape(format_cell(value))).rename(columns=escape)
