"""Tables as CSV and Markdown, in which users' text stays text."""

import re
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def to_csv(table: pd.DataFrame) -> str:
    table = table.copy()
    for name in {"note", "file", "method", "module"} & set(table.columns):
        table[name] = table[name].map(spreadsheet_text)
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def to_markdown(table: pd.DataFrame) -> str:
    rows = [list(map(_markdown_cell, row)) for row in table.itertuples(index=False)]
    header = list(map(str, table.columns))
    widths = [max(3, *(len(row[i]) for row in [header, *rows])) for i in range(len(header))]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def format_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())


def _markdown_cell(value: Any) -> str:
    return re.sub(r"([\\|`*\[\]<>&])", r"\\\1", format_cell(value))
