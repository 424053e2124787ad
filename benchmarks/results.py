"""Print the accuracy tables as Markdown, from the per-case scores kept in `results/<model>/fold_<k>.csv`.

    python benchmarks/results.py

To add a run, copy its `fold_<k>/validation/summary_cases.csv`, which `alkunet evaluate` writes, to that place.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets.patients import patients_by_name, patients_of
from nnunetv2_alkunet.evaluation.score_table import read_scores
from nnunetv2_alkunet.report.score_tables import result_tables


def read_results(folder: Path, cases_csv: Path | None = None, models: Sequence[str] = ()) -> pd.DataFrame:
    """The scores of `models` in that order, or of every model in `folder`."""
    rows = []
    for model in models or sorted({file.parent.name for file in folder.glob("*/fold_*.csv")}):
        files = sorted((folder / model).glob("fold_*.csv"))
        if not files:
            raise AlkunetError(f"{folder / model} holds no fold_<k>.csv. Check the model's name.")
        for file in files:
            if not (fold := re.fullmatch(r"fold_(\d+)", file.stem)):
                raise AlkunetError(f"{file} names no fold. Call it fold_<k>.csv, or move it away.")
            rows += [{"model": model, "fold": int(fold[1]), **row} for row in read_scores(file)]
    if not rows:
        raise AlkunetError(f"{folder} holds no <model>/fold_<k>.csv. Name the folder of the results.")
    scores = pd.DataFrame(rows)
    if len(twice := scores[scores.duplicated(["model", "label", "case"])]):
        raise AlkunetError(
            f"{folder} scores {name_some(twice['model'] + '/' + twice['case'])} twice. Keep one row each."
        )
    cases = set(scores["case"])
    patients = patients_of(cases, cases_csv) if cases_csv else patients_by_name(cases, None, "Give --cases a table.")
    return scores.assign(patient=scores["case"].map(patients))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="the models to show, in this order (default: all)")
    parser.add_argument(
        "--cases", type=Path, help="a table with the columns case and patient, if the names do not tell"
    )
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results"))
    parser.add_argument("--against", help="compare each model with this one only (default: every pair of up to five)")
    arguments = parser.parse_args()
    try:
        scores = read_results(arguments.results, arguments.cases, arguments.models)
        if scores["label"].nunique() > 1:
            raise AlkunetError(f"{arguments.results} scores several labels. Use `alkunet compare` for those.")
        tables = result_tables(scores, arguments.against)
    except AlkunetError as error:
        sys.exit(f"error: {error}")
    print("\n".join(table.section() for table in tables), end="")


if __name__ == "__main__":
    main()
