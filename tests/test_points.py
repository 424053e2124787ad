"""Point lists, with what else they say of each point."""

import json

import pytest

from nnunetv2_alkunet import AlkunetError
from nnunetv2_alkunet.formats.points import Coordinates, read_points


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_text(text, "utf-8")
    points = read_points(tmp_path / name, **options)
    return {scan: own.tolist() for scan, own in points.of_scan.items()}, points.coordinates, points.columns


def test_other_columns_keep_their_spelling_text_and_order(tmp_path):
    table = "Lesion ID,Series UID,coordX,coordY,coordZ,Größe\n007,a,1,2,3,'=1\n8,b,4,5,6,\n9,a,7,8,9,1.50\n"
    of_scan, _, columns = read(tmp_path, "a.csv", table)
    assert of_scan == {"a": [[1, 2, 3], [7, 8, 9]], "b": [[4, 5, 6]]}
    assert columns == {
        "a": [{"Lesion ID": "007", "Größe": "=1"}, {"Lesion ID": "9", "Größe": "1.50"}],
        "b": [{"Lesion ID": "8", "Größe": ""}],
    }
    assert read_points([(1, 2, 3), (4, 5, 6)]).columns == {None: [{}, {}]}


@pytest.mark.parametrize("axes", ["l,p,s", "r,a,s"])
def test_slicers_table_declares_its_system_and_leaves_out_unplaced_points(tmp_path, axes):
    table = f"label,{axes},defined,selected,visible,locked,description\nF-1,1,2,3,1,1,1,0,solid\nF-2,0,0,0,0,1,1,0,\n"
    columns = {None: [{"label": "F-1", "description": "solid"}]}
    assert read(tmp_path, "a.csv", table) == ({None: [[1, 2, 3]]}, Coordinates(axes[::2]), columns)
    with pytest.raises(AlkunetError, match="says that its points are"):
        read(tmp_path, "a.csv", table, coordinates="voxel")


def test_slicers_tables_of_several_scans_can_be_joined(tmp_path):
    of_scan, *_ = read(tmp_path, "a.csv", "SeriesUID,label,r,a,s\na,F-1,1,2,3\nb,F-1,4,5,6\n")
    assert of_scan == {"a": [[1, 2, 3]], "b": [[4, 5, 6]]}


def markups(unit):
    points = [{"label": "skipped", "positionStatus": "undefined"}, {"label": "F-1", "position": [1, 2, 3]}]
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateUnits": unit, "controlPoints": points}]})


def test_markups_bring_their_labels_and_must_be_in_millimetres(tmp_path):
    expected = {None: [[1, 2, 3]]}, Coordinates.LPS, {None: [{"label": "F-1"}]}
    for unit in ("mm", ["mm", "UCUM", "millimeter"]):
        assert read(tmp_path, "a.mrk.json", markups(unit)) == expected
    for rest in ("", ",2,0\r1,0,0,0,0,0,0,1,1,1,0,skipped,,,0,0"):
        assert read(tmp_path, "a.fcsv", f"# CoordinateSystem = LPS\r0,1,2,3,0,0,0,1,1,1,0,F-1,,{rest}\r") == expected
    for unit in ("um", ["um", "UCUM", "micrometer"]):
        with pytest.raises(AlkunetError, match="in millimetres"):
            read(tmp_path, "a.mrk.json", markups(unit))
