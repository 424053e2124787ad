"""Each boundary of Lung-RADS v2022's table, from either side."""

import pytest

from nnunetv2_alkunet.nodules.lung_rads import Course, Size, categories, category, course_of

BASELINE, UNCHANGED, NEW, GROWING = Course


@pytest.mark.parametrize(
    ("kind", "course", "boundary_mm", "below", "from_there"),
    [
        ("solid", BASELINE, 6, "2", "3"),
        ("solid", BASELINE, 8, "3", "4A"),
        ("solid", BASELINE, 15, "4A", "4B"),
        ("solid", UNCHANGED, 8, "3", "4A"),
        ("solid", NEW, 4, "2", "3"),
        ("solid", NEW, 6, "3", "4A"),
        ("solid", NEW, 8, "4A", "4B"),
        ("solid", GROWING, 8, "4A", "4B"),
        ("non-solid", BASELINE, 30, "2", "3"),
        ("non-solid", NEW, 30, "2", "3"),
        ("non-solid", GROWING, 30, "2", "3"),
        ("non-solid", UNCHANGED, 30, "2", "2"),
        ("part-solid", BASELINE, 6, "2", "3"),
        ("part-solid", NEW, 6, "3", "4A"),
    ],
)
def test_by_the_whole(kind, course, boundary_mm, below, from_there):
    found = [category(Size(kind, boundary_mm + step, 2), course) for step in (-0.06, -0.04, 0)]
    assert found == [below, from_there, from_there]


@pytest.mark.parametrize(
    ("course", "boundary_mm", "below", "from_there"),
    [(BASELINE, 6, "3", "4A"), (BASELINE, 8, "4A", "4B"), (NEW, 4, "4A", "4B"), (GROWING, 4, "4A", "4B")],
)
def test_by_the_solid_part(course, boundary_mm, below, from_there):
    assert [category(Size("part-solid", 20, boundary_mm + step), course) for step in (-0.1, 0)] == [below, from_there]


def test_an_interval_that_crosses_a_boundary_gives_both():
    assert [categories(Size("solid", mm, mm), (0.7, 1.4)) for mm in (4, 5.8, 7, 7.5)] == ["2", "2/3", "3", "3/4A"]


@pytest.mark.parametrize(
    ("earlier", "later", "days", "has_grown", "course"),
    [
        (("solid", 6, 6), ("solid", 7.5, 7.5), 365, True, UNCHANGED),
        (("solid", 6, 6), ("solid", 7.6, 7.6), 365, True, GROWING),
        (("solid", 6, 6), ("solid", 7.6, 7.6), 90, False, UNCHANGED),
        (("solid", 6, 6), ("solid", 7.6, 7.6), 730, True, UNCHANGED),
        (("non-solid", 29.5, 0), ("non-solid", 30.5, 0), 365, False, BASELINE),
        (("non-solid", 12, 0), ("part-solid", 12, 3), 365, False, GROWING),
        (("part-solid", 12, 3), ("part-solid", 15, 3), 365, True, UNCHANGED),
    ],
)
def test_growth_is_over_one_and_a_half_millimetres_in_a_year(earlier, later, days, has_grown, course):
    assert course_of(Size(*earlier), Size(*later), days, has_grown=has_grown) is course
