"""A table of text, and its Markdown and LaTeX forms, in which no cell can be taken for markup."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_MARKDOWN_MARKS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "³": r"$^3$",
        "−": "$-$",
        "–": "--",
    }
)


@dataclass(frozen=True)
class Table:
    """`rows` are for reading. `records` hold the same figures as numbers, for CSV files.

    `text_columns` are the indices of the columns that are set flush left.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: Sequence[int] = (0,)
    records: Sequence[dict[str, Any]] = field(default=(), repr=False)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join(map(_as_markdown, cells)) + " |"

        rule = "|" + "|".join("---" if side == "l" else "---:" for side in self._alignment()) + "|"
        note = ["", _as_markdown(self.note)] if self.note else []
        return "\n".join([line(self.header), rule, *map(line, self.rows), *note]) + "\n"

    def section(self) -> str:
        return f"### {_as_markdown(self.title)}\n\n{self.markdown()}"

    def latex(self) -> str:
        """A `tabular` that needs the booktabs package."""

        def line(cells: Sequence[str]) -> str:
            return " & ".join(_one_line(cell).translate(_LATEX) for cell in cells) + r" \\"

        comments = [f"% {_one_line(text)}" for text in (self.title, self.note) if text]
        body = [r"\toprule", line(self.header), r"\midrule", *map(line, self.rows), r"\bottomrule"]
        return "\n".join([*comments, rf"\begin{{tabular}}{{{self._alignment()}}}", *body, r"\end{tabular}"]) + "\n"

    def _alignment(self) -> str:
        return "".join("l" if column in self.text_columns else "r" for column in range(len(self.header)))


def shown(row: Mapping[str, Any], key: str, form: str = "") -> str:
    """A cell, which is empty if the row has no such value."""
    return "" if row.get(key) is None else format(row[key], form)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _as_markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", _one_line(text))
