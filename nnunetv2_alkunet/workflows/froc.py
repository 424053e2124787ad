"""`alkunet froc`: a table of candidates against LUNA-16's tables, or others in their form."""

import logging
from dataclasses import asdict
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.core.files import write_json
from nnunetv2_alkunet.core.outputs import Outputs
from nnunetv2_alkunet.core.tables import write_table
from nnunetv2_alkunet.evaluation.froc import Froc, match
from nnunetv2_alkunet.formats.luna_tables import DIAMETER, PROBABILITY, read_places, read_scan_names

FORMAT_VERSION = 1
CURVE, CHART, FIGURES = "froc.csv", "froc.svg", "froc.json"
log = logging.getLogger(__package__)


def froc(
    candidates: str | Path,
    annotations: str | Path,
    *,
    excluded: str | Path | None = None,
    scans: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> Froc:
    """Score a detector by LUNA16's rule.

    Args:
        candidates: a table with `seriesuid,coordX,coordY,coordZ,probability`, as `segment` writes it.
        annotations, excluded: tables with `diameter_mm` in place of `probability`: the nodules, and the findings that
            count neither way.
        scans: the scans that were searched, one a line or in a column `seriesuid` or `scan`. By default, all that the
            candidates or the annotations name.
        output: a folder for `froc.json`, the curve and its chart.

    >>> _ = segment("ct.nii.gz", output="searched")
    >>> froc("searched/candidates.csv", "annotations.csv").cpm.value
    1.0
    """
    inputs = [Path(each) for each in (candidates, annotations, excluded, scans) if each]
    outputs = Outputs(Path(output), "froc", inputs) if output else None
    if outputs:
        outputs.check([CURVE, CHART, FIGURES], overwrite=overwrite)
    found, nodules = read_places(Path(candidates), PROBABILITY), read_places(Path(annotations), DIAMETER)
    if any(row[3] <= 0 for rows in nodules.values() for row in rows):
        raise AlkunetError(f"{annotations} has a nodule with no diameter above 0. Such findings go to --excluded.")
    neither = read_places(Path(excluded), DIAMETER) if excluded else {}
    names = read_scan_names(Path(scans)) if scans else {*found, *nodules}
    if found and not found.keys() & (names if scans else nodules):
        raise AlkunetError(
            f"no seriesuid of {candidates}, such as {next(iter(found))}, is in {scans or annotations}. "
            "Give each scan the same name in all the tables."
        )
    if not any(name in nodules for name in names):
        raise AlkunetError(f"{annotations} has no nodule in the scans that are scored, so there is no sensitivity.")
    if others := found.keys() - names:
        log.warning("Passed over the candidates of %s, which %s does not list.", name_some(others), scans)
    if unknown := names - {*found, *nodules, *neither}:
        log.warning(
            "%s lists %s, which no table names. Each counts as a scan with no finding.", scans, name_some(unknown)
        )
    if not scans and (unsearched := nodules.keys() - found.keys()):
        log.warning(
            "%d annotated scans have no candidate, so their nodules count as missed. If they were not searched, list "
            "those that were with --scans.",
            len(unsearched),
        )
    curve = Froc.of([match(*(each.get(name, ()) for each in (found, nodules, neither))) for name in sorted(names)])
    if outputs:
        _write(curve, outputs)
    return curve


def _write(curve: Froc, outputs: Outputs) -> None:
    from nnunetv2_alkunet.report.charts import froc_chart  # Matplotlib takes a second to import

    points = zip(curve.thresholds, curve.false_a_scan, curve.sensitivity, strict=True)
    columns = ("threshold", "false_a_scan", "sensitivity")
    rows = [dict(zip(columns, map(float, each), strict=True)) for each in points]
    figures = {
        "format_version": FORMAT_VERSION,
        "scans": curve.scans,
        "nodules": curve.nodules,
        "cpm": asdict(curve.cpm),
        "sensitivities": [{"false_a_scan": rate, **asdict(each)} for rate, each in curve.sensitivities.items()],
    }
    with outputs.writing():
        write_table(rows, outputs.staged / CURVE, columns)
        (outputs.staged / CHART).write_text(froc_chart(curve), encoding="utf-8")
        write_json(figures, outputs.staged / FIGURES)
        outputs.publish_all(last=FIGURES)
