"""Tables as LaTeX, for the booktabs package."""

import pandas as pd

from relgraph.evaluation.formats import format_cell

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\\": r"\textbackslash{}"}
    | {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "×": r"$\times$"}
    | {"[": "{[}", "*": "{*}"}  # which a preceding \\ would take as its options
)


def to_latex(table: pd.DataFrame) -> str:
    rows = [table.columns, *table.itertuples(index=False)]
    header, *body = (
        " & ".join(format_cell(c).translate(_ESCAPES) for c in row) + r" \\" for row in rows
    )
    alignment = "".join("r" if dtype.kind in "fi" else "l" for dtype in table.dtypes)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
