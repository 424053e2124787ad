"""The cells of an Excel workbook, as text."""

import math
import re
import warnings
import zipfile
from datetime import datetime
from pathlib import Path
from typing import Any

from nnunetv2_alkunet.core.errors import AlkunetError, last_line

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
MAX_UNPACKED_MB = 100


class StoredNumber(str):
    """A cell that the workbook holds as a number, so that its point is surely a decimal point."""


def read_sheets(file: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its title. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with file.open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions
            if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_MB * 10**6:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_MB} MB")
            sheets = {}
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs declare too few rows
                    sheets[sheet.title] = [list(map(_text, row)) for row in sheet.iter_rows()]
            return sheets
    except Exception as error:  # damaged bytes can make openpyxl raise nearly anything
        if isinstance(error, OSError) and error.filename:
            raise AlkunetError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
        raise AlkunetError(
            f"{file} cannot be read as a workbook: {last_line(error)}. Save it as CSV, or as .xlsx with no password."
        ) from None


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) not in (int, float) or not math.isfinite(value):
        return "" if value is None else str(value)
    if value % 1:
        return StoredNumber(value)
    zeros = re.fullmatch("0+", cell.number_format)  # the format that shows the ID 7 as 007
    return StoredNumber(str(int(value)).zfill(len(zeros[0]) if zeros else 0))
