"""Whose each case is: from a table, from a pattern, or from names that leave no doubt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from functools import reduce
from operator import and_
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.datasets.description import read_description

CASES_NAME = "cases.csv"
WHOLE_COLUMN = "whole"  # of a detector's cases: "yes" where a scan's lungs are whole, with all their nodules marked
PLACEHOLDER = "{patient}"
LIDC_PATIENT = re.compile(r"LIDC[-_ ]?(?:IDRI[-_ ]?)?(\d{4})(?!\d)", re.IGNORECASE)
_CONVENTIONS = (LIDC_PATIENT, re.compile(r"LUNA_\d+(?=_\d\d$)"), re.compile(r"sub-[^\W_]+(?=_|$)"))  # the last is BIDS
_WILDCARDS = {PLACEHOLDER: "(.+?)", "*": ".*?", "?": "."}
_MOST_READINGS, _MOST_WILDCARDS = 8, 8
_LIDC_ROOT = "1.3.6.1.4.1.14519.5.2.1.6279.6001"
# Eight patients of LIDC-IDRI have two series. These are the ends of their UIDs.
_LIDC_PAIRS = (
    (151647338241909635299641922057, 254176853278710432756285662989),  # 0132
    (453946099750629491201946672998, 768856069922657732839929586657),  # 0151
    (406508755509460310384282367044, 322682676064999314374885526223),  # 0315
    (316900421002460665752357657094, 159996104466052855396410079250),  # 0332
    (170344311940983984999167745197, 147979688121667984912633630926),  # 0355
    (207544473852086582434957174616, 802846969823720586279982179144),  # 0365
    (226813447046845316215094488309, 335799017122466251265955525941),  # 0442
    (132435134414676494105851714351, 145600217263993824806929968211),  # 0484
)
OTHER_LIDC_SERIES = {
    f"{_LIDC_ROOT}.{one}": f"{_LIDC_ROOT}.{other}" for pair in _LIDC_PAIRS for one, other in (pair, pair[::-1])
}


class UnknownPatientsError(AlkunetError):
    """The names can be read in more than one way."""


def read_patients(cases_csv: str | Path) -> dict[str, str]:
    """Each case's patient, from a table with the columns `case` and `patient`.

    Names that differ only in letter case, in invisible signs or in their kind of space or accent are one patient.
    """
    patient_of_case: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in read_table(cases_csv, ["case", "patient"]):
        words = unicodedata.normalize("NFKC", row["patient"]).split()
        case, patient = row["case"], "".join(filter(str.isprintable, " ".join(words))).strip()
        if not case or not patient:
            raise AlkunetError(
                f"{cases_csv}: the row '{case or patient}' has no {'patient' if case else 'case'}. "
                "Fill the cell in, or delete the row."
            )
        patient = spellings.setdefault(patient.casefold(), patient)
        if patient_of_case.setdefault(case, patient) != patient:
            raise AlkunetError(
                f"{cases_csv} gives case '{case}' two patients, '{patient_of_case[case]}' and '{patient}'. Keep one."
            )
    return patient_of_case


def patients_of(cases: Collection[str], cases_csv: Path) -> dict[str, str]:
    """The patient of every case in `cases_csv`, which must list `cases`."""
    patients = read_patients(cases_csv)
    if missing := set(cases) - set(patients):
        raise AlkunetError(f"{cases_csv} gives no patient for {name_some(missing)}. Add a row for each case.")
    return patients


def read_pattern(*dataset_jsons: Path | None) -> str | None:
    """The entry "patients" of the last of these files that has one."""
    patterns = [read_description(file).get("patients") for file in dataset_jsons if file and file.is_file()]
    return next(filter(None, reversed(patterns)), None)


def known_patients(raw_dataset: Path | None, cases: Collection[str]) -> dict[str, str]:
    """From the dataset's table, or else from its pattern or its names."""
    if raw_dataset and (raw_dataset / CASES_NAME).is_file():
        return patients_of(cases, raw_dataset / CASES_NAME)
    fix = (
        f'Put a {CASES_NAME} with the columns case and patient into the raw dataset, or add "patients": "PATTERN" to '
        "its dataset.json."
    )
    return patients_by_name(cases, read_pattern(raw_dataset and raw_dataset / "dataset.json"), fix)


def patients_by_name(names: Collection[str], pattern: str | None, fix: str) -> dict[str, str]:
    """Each name's patient, by a pattern such as `{patient}_*`.

    Without one, the names must follow a convention that says where the patient is, or be plain: once the words and
    numbers that all have are left out, no two share any. Then each is a patient, whichever part is read. Other names
    raise `UnknownPatientsError`, which shows the readings and ends with `fix`.
    """
    if pattern:
        patients = _by_pattern(names, pattern)
        if unmatched := set(names) - set(patients):
            raise AlkunetError(
                f"The pattern '{pattern}' does not fit {name_some(unmatched)}. Change it, or give a table."
            )
        return patients
    for convention in _CONVENTIONS:
        if all(matches := [convention.match(name) for name in names]):
            return {name: _spelled(match[match.re.groups]) for name, match in zip(names, matches, strict=True) if match}
    first_with: dict[tuple[str, ...], str] = {}
    patients = {name: first_with.setdefault(_parts(name), name) for name in sorted(names)}
    parts = list(map(Counter, first_with))
    common = reduce(and_, parts) if parts else Counter()
    owners = Counter(part for own in parts for part in own - common)
    if max(owners.values(), default=1) == 1 and not (common and common in parts and parts[1:]):
        return patients
    readings = "".join(f"\n  {reading}" for reading in _readings(sorted(names)))
    raise UnknownPatientsError(
        f"The names of the {len(names)} cases do not tell for sure which belong to one patient, and a wrong guess "
        f"would leak patients. Some patterns that fit them:{readings}\n{fix}"
    )


def _by_pattern(names: Collection[str], pattern: str) -> dict[str, str]:
    """Of the names that fit. Each `*` and `{patient}` takes as little as it can, and several `{patient}` are joined."""
    pieces = re.findall(r"\{patient\}|.", pattern)
    if PLACEHOLDER not in pieces or pieces.count("*") + pieces.count(PLACEHOLDER) > _MOST_WILDCARDS:
        raise AlkunetError(
            f"'{pattern}' is no pattern of patients. It needs {PLACEHOLDER}, as in {PLACEHOLDER}_*, and takes up to "
            f"{_MOST_WILDCARDS} of that and *."
        )
    expression = re.compile("".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces), re.IGNORECASE)
    return {name: _spelled("_".join(match.groups())) for name in names if (match := expression.fullmatch(name))}


def _spelled(patient: str) -> str:
    return unicodedata.normalize("NFKC", patient).casefold()


def _parts(name: str) -> tuple[str, ...]:
    words = re.findall(r"\d+|[^\W\d_]+", _spelled(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    return tuple(word.lstrip("0") or "0" for word in words)


def _readings(names: list[str]) -> Iterator[str]:
    """A line for each way to group the names by one of their words, or by all but the last letter."""
    marks = min((re.findall(r"[\W_]+", name) for name in names), key=len)[: _MOST_WILDCARDS - 2]
    starts = ["".join(f"*{mark}" for mark in marks[:place]) + PLACEHOLDER for place in range(len(marks) + 1)]
    patterns = [f"{start}{mark}*" for start, mark in zip(starts, marks, strict=False)]
    seen = []
    for pattern in [PLACEHOLDER, *patterns, starts[-1], *[f"{PLACEHOLDER}?"] * (not marks)][:_MOST_READINGS]:
        patients = _by_pattern(names, pattern)
        groups: dict[str, list[str]] = {}
        for name, patient in patients.items():
            groups.setdefault(patient, []).append(name)
        if len(patients) == len(names) and (len(groups) > 1 or len(names) == 2) and list(groups.values()) not in seen:
            seen.append(list(groups.values()))
            largest = max(groups.values(), key=len)
            example = f"one has {', '.join(largest[:3])}{', ...' * (len(largest) > 3)}" if largest[1:] else "one a case"
            yield f"{pattern:<18} {len(groups)} patients: {example}"
