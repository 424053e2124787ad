"""CSV tables: read as people save them, written so that a spreadsheet runs none of their text."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import written_whole

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(file: str | Path, required: Sequence[str]) -> list[dict[str, str]]:
    """Read a UTF-8 table with commas, semicolons, tabs or bars between its cells.

    The header is the first line that names all the `required` columns, in any letter case and with any spaces,
    hyphens or underscores. Title lines above it, blank rows and repeats of it are skipped. Keys are lower-case, cells
    are stripped, and cells that a short row lacks are empty.
    """
    try:
        text = Path(file).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise AlkunetError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
    lines = io.StringIO(text).readlines()
    header_line, delimiter, header = _find_header(lines, required, file)
    if doubled := [name for name, count in Counter(header).items() if name and count > 1]:
        raise AlkunetError(f"{file} has two columns named '{doubled[0]}'. Rename or delete one.")

    rows = []
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for record in reader:
            cells = [_unescaped(cell.strip()) for cell in record]
            if any(cells[len(header) :]):
                raise AlkunetError(
                    f"{file}, line {header_line + reader.line_num}: {len(cells)} cells under {len(header)} column "
                    f"names. Put quotes round cells that hold {delimiter!r}, or name every column."
                )
            if any(cells) and _column_names(cells, required) != header:
                cells += [""] * (len(header) - len(cells))
                rows.append({name: cell for name, cell in zip(header, cells, strict=False) if name})
    except csv.Error as error:
        raise AlkunetError(
            f"{file}, line {header_line + reader.line_num}: {error}. Check the quotes up to there."
        ) from None
    return rows


def read_numbers(rows: Sequence[Mapping[str, str]], columns: Sequence[str], file: str | Path) -> list[list[float]]:
    """The finite numbers in `columns` of each row of `file`, written with decimal points or decimal commas.

    The table as a whole decides which of the two it uses. One where only cells such as `1,234` could tell is refused.
    """
    cells = [[re.sub(r"[\s'’]", "", row[column.lower()]).replace("−", "-") for column in columns] for row in rows]
    decimal = _decimal_mark([cell for row in cells for cell in row], file)
    grouping = "." if decimal == "," else ","
    grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{decimal}]\d*)?")

    def number(cell: str, column: str, row: Mapping[str, str]) -> float:
        digits = cell.replace(grouping, "") if grouped.fullmatch(cell) else cell
        plain = digits.replace(decimal, ".")
        if grouping in digits or not _PLAIN_NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
            raise AlkunetError(
                f"{file}: '{row[column.lower()]}' in column '{column}' of the row '{next(iter(row.values()))}' is not "
                f"a number such as -12{decimal}5. Correct the cell, or delete the row."
            )
        return float(plain)

    return [
        [number(cell, column, row) for cell, column in zip(numbers, columns, strict=True)]
        for numbers, row in zip(cells, rows, strict=True)
    ]


def write_table(rows: Sequence[Mapping[str, Any]], file: str | Path) -> None:
    """Write `rows` as CSV, whole or not at all. The columns are all the rows' keys; `None` is an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` takes off again.
    """
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escaped, columns))
    writer.writerows([_escaped(row.get(column)) for column in columns] for row in rows)
    # Excel needs the byte-order mark to show anything beyond ASCII; scripts are better off without one.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    with written_whole(file) as partial:
        partial.write_text(text.getvalue(), encoding=encoding, errors="backslashreplace", newline="")


def _find_header(lines: list[str], required: Sequence[str], file: str | Path) -> tuple[int, str, list[str]]:
    """The header's line number (from 1), its delimiter and its column names."""
    wanted = {name.lower() for name in required}
    nearest: list[str] = []
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], start=1):
        head = line[: csv.field_size_limit()].replace("\0", "")
        splits = {
            delimiter: _column_names(next(csv.reader([head], delimiter=delimiter, skipinitialspace=True)), required)
            for delimiter in _DELIMITERS
        }
        delimiter, names = max(splits.items(), key=lambda split: (len(wanted & set(split[1])), len(split[1])))
        if names and wanted <= set(names):
            return number, delimiter, names
        if (len(wanted & set(names)), len(names)) > (len(wanted & set(nearest)), len(nearest)):
            nearest = names
    if not nearest:
        raise AlkunetError(f"{file} is empty. It needs a header line with the columns {', '.join(required)}.")
    missing = [name for name in required if name.lower() not in nearest]
    raise AlkunetError(
        f"{file} has no column named {', '.join(missing)}; the likeliest header reads '{','.join(nearest)[:200]}'. "
        f"It needs a header line with the columns {', '.join(required)}."
    )


def _column_names(cells: Sequence[str], required: Sequence[str]) -> list[str]:
    spelling = {letters(name): name.lower() for name in required}
    names = [spelling.get(letters(cell), _unescaped(cell.strip()).lower()) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def letters(name: str) -> str:
    """What tells one column's name from another's."""
    return re.sub(r"[\W_]", "", name.lower())


def _decimal_mark(cells: Sequence[str], file: str | Path) -> str:
    votes: Counter[str] = Counter()
    for cell in cells:
        marks = re.findall("[.,]", cell)
        if marks and marks.count(marks[-1]) == 1 and not _EITHER_WAY.fullmatch(cell):
            votes[marks[-1]] += 1
    if votes:
        return votes.most_common(1)[0][0]
    if unclear := next((cell for cell in cells if "," in cell and _EITHER_WAY.fullmatch(cell)), None):
        raise AlkunetError(
            f"{file}: the comma in '{unclear}' could mark decimals or thousands. Write numbers with a decimal point."
        )
    return "."


def _escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
