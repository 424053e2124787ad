"""Tables: read as people save them, written so that a spreadsheet runs none of their text."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.core.files import written_whole
from nnunetv2_alkunet.core.workbooks import WORKBOOK_ENDINGS, StoredNumber, read_sheets

_Forms = Sequence[Sequence[str]]
_Records = Iterator[tuple[int, list[str]]]  # each line's number and cells, from the header on
_Place = TypeVar("_Place")

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_SPREADSHEETS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # as .ods and .xls files start
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ASCII_FORMS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_WINDOWS_1252 = dict(enumerate(bytes(range(128, 256)).decode("cp1252", "replace"), start=0xDC80))
# Western words have few accents in a row, no sign before a letter, and none of the five bytes that the code lacks.
_OTHER_SCRIPT = re.compile(
    r"(?=.{0,2}[\udc80-\udcff])[^\x00-\x7f]{3}"
    r"|[\udca1-\udca5\udcb1-\udcb3\udcb9\udcbc-\udcbf][a-z]"
    r"|[\udc81\udc8d\udc8f\udc90\udc9d]"
)


def read_text(file: str | Path) -> str:
    """Text in UTF-8, UTF-16 or Windows-1252."""
    return _decoded(file).translate(_WINDOWS_1252)


def read_table(
    file: str | Path, required: Sequence[str], *alternatives: Sequence[str], keep_spelling: bool = False
) -> list[dict[str, str]]:
    """Read an Excel workbook, or text with commas, semicolons, tabs or bars between its cells.

    The header is the first line that names all the `required` columns, or else all of one of the `alternatives`, in
    any letter case and with any spaces, hyphens or underscores. Title lines above it, blank rows and repeats of it are
    skipped. Keys are lower-case, but with `keep_spelling` only the required ones. Cells are stripped, and those that a
    short row lacks are empty.
    """
    forms = [required, *alternatives]
    read = _workbook_records if Path(file).suffix.lower() in WORKBOOK_ENDINGS else _text_records
    required, records = read(file, forms)
    _, titles = next(records)
    header, wanted = _column_names(titles, required), {name.lower() for name in required}
    if doubled := [name for name, count in Counter(header).items() if name and count > 1]:
        raise AlkunetError(f"{file} has two columns named '{doubled[0]}'. Rename or delete one.")
    keys = [
        _cleaned(title) if keep_spelling and name not in wanted else name
        for name, title in zip(header, titles, strict=False)
    ]

    rows = []
    for line, record in records:
        cells = list(map(_cleaned, record))
        if any(cells[len(header) :]):
            raise AlkunetError(
                f"{file}, line {line}: {len(cells)} cells under {len(header)} column names. Put quotes round cells "
                "that hold the separator, or name every column."
            )
        for name, cell in zip(header, record, strict=False):
            if name in wanted and not cell.isascii() and _OTHER_SCRIPT.search(cell):
                raise AlkunetError(
                    f"{file}, line {line}: the {name} is in neither UTF-8 nor Windows-1252, and would be misread. "
                    "Save the table as 'CSV UTF-8' or .xlsx."
                )
        if any(cells) and _column_names(cells, required) != header:
            cells += [""] * (len(header) - len(cells))
            rows.append({key: cell for key, cell in zip(keys, cells, strict=False) if key})
    return rows


def read_numbers(rows: Sequence[Mapping[str, str]], columns: Sequence[str], file: str | Path) -> list[list[float]]:
    """The finite numbers in `columns` of each row of `file`, written with decimal points or decimal commas.

    The table as a whole decides which of the two it uses. One where only cells such as `1,234` could tell is refused.
    """
    cells = [[re.sub(r"[\s'’]", "", row[column.lower()]).translate(_ASCII_FORMS) for column in columns] for row in rows]
    typed = [
        cell
        for texts, row in zip(cells, rows, strict=True)
        for cell, column in zip(texts, columns, strict=True)
        if not isinstance(row[column.lower()], StoredNumber)
    ]
    decimal = _decimal_mark(typed, file)
    grouping = "." if decimal == "," else ","
    grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{decimal}]\d*)?")

    def number(cell: str, column: str, row: Mapping[str, str]) -> float:
        if isinstance(row[column.lower()], StoredNumber):
            return float(cell)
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


def write_table(rows: Sequence[Mapping[str, Any]], file: str | Path, columns: Sequence[str] = ()) -> None:
    """Write `rows` as CSV, whole or not at all. The columns are by default all the rows' keys; `None` is an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` takes off again.
    """
    columns = columns or list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escaped, columns))
    writer.writerows([_escaped(row.get(column)) for column in columns] for row in rows)
    # Excel needs the byte-order mark to show anything beyond ASCII; scripts are better off without one.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    with written_whole(file) as partial:
        partial.write_text(text.getvalue(), encoding=encoding, errors="backslashreplace", newline="")


def _decoded(file: str | Path) -> str:
    """Bytes that are not UTF-8 are left as surrogates."""
    try:
        content = Path(file).read_bytes()
        if content.startswith(_SPREADSHEETS):
            raise AlkunetError(f"{file} is no text, and is not named as a workbook. Save it as CSV or .xlsx.")
        return content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError:
        raise AlkunetError(f"{file} is no text, or is cut short. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None


def _text_records(file: str | Path, forms: _Forms) -> tuple[Sequence[str], _Records]:
    lines = io.StringIO(_decoded(file), newline=None).readlines()
    heads = [line[: csv.field_size_limit()].replace("\0", "") for line in lines[:_HEADER_WITHIN_LINES]]

    def candidates() -> Iterator[tuple[tuple[int, str], list[str]]]:
        for start, head in enumerate(heads):
            splits = {mark: next(csv.reader([head], delimiter=mark, skipinitialspace=True)) for mark in _DELIMITERS}
            mark = max(splits, key=lambda mark: max(_fit(splits[mark], form) for form in forms))
            yield (start, mark), splits[mark]

    def records(start: int, delimiter: str) -> _Records:
        yield start + 1, next(csv.reader([heads[start]], delimiter=delimiter, skipinitialspace=True))
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for record in reader:
                yield start + 1 + reader.line_num, record
        except csv.Error as error:
            line = start + 1 + reader.line_num
            raise AlkunetError(f"{file}, line {line}: {error}. Check the quotes up to there.") from None

    form, (place, *_) = _find_headers(list(candidates()), forms, file)
    return form, records(*place)


def _workbook_records(file: str | Path, forms: _Forms) -> tuple[Sequence[str], _Records]:
    sheets = read_sheets(Path(file))
    candidates = [
        ((title, start), cells)
        for title, rows in sheets.items()
        for start, cells in enumerate(rows[:_HEADER_WITHIN_LINES])
    ]
    form, ((title, start), *others) = _find_headers(candidates, forms, file)
    if other := next((name for name, _ in others if name != title), None):
        raise AlkunetError(f"{file}: the sheets '{title}' and '{other}' could both be the table. Keep one.")
    return form, enumerate(sheets[title][start:], start + 1)


def _find_headers(
    candidates: Sequence[tuple[_Place, list[str]]], forms: _Forms, file: str | Path
) -> tuple[Sequence[str], list[_Place]]:
    """The first form that some line has, and the places of those lines."""
    for form in forms:
        if places := [place for place, cells in candidates if _fit(cells, form) >= (len(form), 1)]:
            return form, places
    required = forms[0]
    lines = (cells for _, cells in candidates)
    nearest = _column_names(max(lines, key=lambda cells: _fit(cells, required), default=[]), required)
    if not nearest:
        raise AlkunetError(f"{file} is empty. It needs a header line with the columns {', '.join(required)}.")
    missing = [name for name in required if name.lower() not in nearest]
    raise AlkunetError(
        f"{file} has no column named {', '.join(missing)}; the likeliest header reads '{','.join(nearest)[:200]}'. "
        f"It needs a header line with the columns {', '.join(required)}."
    )


def _fit(cells: Sequence[str], required: Sequence[str]) -> tuple[int, int]:
    """How many of the required columns a line names, and how many in all."""
    names = _column_names(cells, required)
    return len({name.lower() for name in required} & set(names)), len(names)


def _column_names(cells: Sequence[str], required: Sequence[str]) -> list[str]:
    spelling = {letters(name): name.lower() for name in required}
    names = [spelling.get(letters(cell), cell.lower()) for cell in map(_cleaned, cells)]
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


def _cleaned(cell: str) -> str:
    if isinstance(cell, StoredNumber):
        return cell
    cell = (cell if cell.isascii() else cell.translate(_WINDOWS_1252)).strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
