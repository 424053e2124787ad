"""The viewer in Chromium, as a person uses it."""

import re
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from benchmarks.browser import CHROMIUM, chromium, running, settled
from dataset_conversion import convert_pairs
from nnunetv2_alkunet import segment
from nnunetv2_alkunet.core.tables import read_table
from nnunetv2_alkunet.imaging import Grid, read_volume, write_volume
from tests.imaging.dicom_files import write_series
from tests.imaging.mask_files import in_study
from tests.measuring.visits import A, B, visit
from tests.segmenting.scenes import FIRST, GRID, SECOND, ball, scene, threshold_model

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")
expect.set_options(timeout=20_000)

MIDDLE = GRID.corners_mm().mean(0)
SPECK = (33.0, 66.0, -62.0)
TURNS = {
    "plain": np.eye(3),
    "flipped": np.array([[0, 0, -1], [-1, 0, 0], [0, 1, 0]]),
    "oblique": Rotation.from_euler("xz", (20, -17), degrees=True).as_matrix(),
}
AXES = {"axial": (0, 1, 1), "coronal": (0, 2, -1), "sagittal": (1, 2, -1)}


def phantom(name):
    size, spacing, turn = (91, 85, 55), (0.8, 0.9, 1.4), TURNS[name]
    origin = MIDDLE - turn @ (np.multiply(spacing, np.subtract(size, 1)) / 2)
    grid = Grid(size, spacing, tuple(origin), tuple(turn.ravel().astype(float)))
    ct = scene(ball(grid, FIRST, 5.5), ball(grid, SECOND, 8), grid=grid)
    ct.voxels_zyx[:] += np.random.default_rng(0).integers(-40, 40, grid.shape_zyx, np.int16)
    return ct


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "threshold.onnx"
    file.write_bytes(threshold_model())
    return file


@pytest.fixture
def new_page(browser):
    """Any error in a page's script fails the test."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.on("weberror", lambda error: errors.append(error.error))

    def opened(address, *, waits=True):
        page = context.new_page()
        page.goto(address)
        if waits:
            settled(page)
        return page

    yield opened
    context.close()
    assert not errors


def pixel(page, pane, x=0, y=0):
    """So far from the pane's middle."""
    box = page.locator(f"#{pane}").bounding_box()
    return round(box["x"] + box["width"] / 2 + x), round(box["y"] + box["height"] / 2 + y)


def probe(page, place):
    page.mouse.move(*place)
    hu, *point = map(float, re.findall(r"-?[\d.]+", page.locator("#probe").inner_text()))
    return hu, np.array(point)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        page.evaluate("new Promise(requestAnimationFrame)")
        settled(page)


def drag(page, start, end, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=3)
    page.mouse.up(button=button)
    press(page, "Shift")


def click(page, place):
    page.mouse.click(*place)
    press(page, "Shift")


def volumes(page):
    return [
        float(re.search(r"([\d,]+) mm³", text)[1].replace(",", "")) for text in page.locator(".size").all_inner_texts()
    ]


def save(page, out):
    page.keyboard.press("Control+s")
    expect(page.locator("#saving")).to_have_text("Saved")
    return read_table(out / "nodules.csv", ["scan"])


def grey_at(page, pane, place):
    script = """(canvas, [x, y]) => {
        const box = canvas.getBoundingClientRect();
        return canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data[0];
    }"""
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.locator(f"#{pane}").evaluate(script, list(place))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, model):
    """A server on the three phantoms and a cut file. Each test keeps to its own scan."""
    folder = tmp_path_factory.mktemp("cohort")
    for name in TURNS:
        write_volume(phantom(name), folder / f"scans/{name}.nii")
    (folder / "scans/z<img src=x onerror=alert(1)>.nii").write_bytes((folder / "scans/plain.nii").read_bytes()[:200])
    with running(folder / "scans", "-o", folder / "out", "--model", model) as server:
        yield server.address, folder


@pytest.mark.parametrize("name", TURNS)
def test_from_reading_to_saving(cohort, new_page, name):
    (address, folder), ct = cohort, phantom(name)
    page = new_page(f"{address}?scan={sorted(TURNS).index(name)}")
    upright = TURNS[name] if name == "oblique" else np.eye(3)

    # Reading: each view lies as radiologists lay it, in true proportions, and says what is under the pointer.
    for pane, (right, down, sign) in AXES.items():
        (_, middle), (_, across), (hu, below) = (
            probe(page, pixel(page, pane, *at)) for at in ((-50, -50), (70, -50), (-50, 70))
        )
        length_mm = np.linalg.norm(across - middle)
        assert across - middle == pytest.approx(length_mm * upright[:, right], abs=0.2)
        assert below - middle == pytest.approx(length_mm * sign * upright[:, down], abs=2.3)  # a voxel at each end
        assert hu == ct.voxels_zyx[ct.grid.voxel_at(below)]
        letters = [each[0] for each in page.locator(f"#{pane}").get_attribute("data-letters").split()]
        assert "".join(letters) == {"axial": "RLAP", "coronal": "RLSI", "sagittal": "APSI"}[pane]

    # Reviewing: a key goes to a finding, which each view then shows in its middle.
    assert sorted(volumes(page)) == pytest.approx([697, 2145], rel=0.05)
    press(page, "n")
    for pane in AXES:
        assert grey_at(page, pane, pixel(page, pane, 3, 3)) > 200 > 90 > grey_at(page, pane, pixel(page, pane, 60, 60))
    press(page, "r", "a")
    assert page.locator("#findings .badge").all_inner_texts() == ["rejected", "accepted"]

    # Correcting: the smallest brush marks the voxel under the pointer, in each view.
    before, marked = volumes(page)[1], []
    press(page, "b", *"[" * 8)
    for pane in AXES:
        marked.append(
            probe(page, place := pixel(page, pane, 40, -35))[1]
            if pane != "axial"
            else probe(page, place := pixel(page, pane, 75, 20))[1]
        )
        click(page, place)
    rows = [row for row in save(page, folder / "out") if row["scan"] == name]
    labels = read_volume(folder / f"out/{name}.nii.gz")
    assert [labels.voxels_zyx[labels.grid.voxel_at(point)] for point in marked] == [2, 2, 2]
    assert [(row["nodule"], row["review"]) for row in rows] == [("2", "edited")]
    assert float(rows[0]["volume_mm3"]) == pytest.approx(volumes(page)[1], abs=0.5) == pytest.approx(before + 3, abs=2)

    # Many scans, and the report.
    page.click("#back")
    expect(page.locator("tr", has_text=f"{name}.nii").locator(".badge")).to_have_text("done")
    page.goto((folder / "out/report.html").as_uri())
    slices = page.locator(".slices").last
    slices.hover()
    start = slices.evaluate("each => each.scrollTop")
    page.mouse.wheel(0, 200)
    expect(slices).not_to_have_js_property("scrollTop", start)


def test_names_stay_text_and_a_bad_scan_says_why(cohort, new_page):
    page = new_page(cohort[0], waits=False)
    page.get_by_text("z<img src=x onerror=alert(1)>.nii").click()
    expect(page.locator("#failure")).to_contain_text("onerror=alert(1)>.nii")
    assert page.locator("img").count() == 0


def test_scrolling_zoom_windows_slab_ruler_and_keys(cohort, new_page):
    page = new_page(f"{cohort[0]}?scan=2")
    axial, middle = page.locator("#axial"), pixel(page, "axial")
    page.mouse.move(*middle)
    page.mouse.wheel(0, -100)
    expect(axial).to_have_attribute("data-shown", "28")
    press(page, "PageDown", "ArrowUp")
    expect(axial).to_have_attribute("data-shown", "19")
    _, point = probe(page, place := pixel(page, "axial", -90, 60))
    click(page, place)
    for pane, index in (("coronal", 1), ("sagittal", 2)):
        expect(page.locator(f"#{pane}")).to_have_attribute(
            "data-shown", str(phantom("plain").grid.voxel_at(point)[index])
        )

    def span_mm():
        return np.linalg.norm(probe(page, pixel(page, "axial", 200))[1] - probe(page, middle)[1])

    press(page, "l")
    drag(page, middle, pixel(page, "axial", 200))
    assert float(axial.get_attribute("data-ruler")) == pytest.approx(wide_mm := span_mm(), abs=0.8)
    drag(page, middle, pixel(page, "axial", 0, 70), "right")
    assert span_mm() == pytest.approx(wide_mm / 2, abs=1)
    held = probe(page, middle)[1]
    drag(page, middle, place, "middle")
    assert probe(page, place)[1] == pytest.approx(held)
    press(page, "0", "h", "2")
    place = pixel(page, "axial", 90, -120)
    assert grey_at(page, "axial", place) == 0
    press(page, "1")
    assert grey_at(page, "axial", place) > 50
    places = [pixel(page, "axial", x, y) for x, y in product((100, 130, 160), (-150, -100, -50))]
    plain = [probe(page, each)[0] for each in places]
    with page.expect_response("**/plane?axis=2*slab=10") as response:
        press(page, "m")
    response.value.finished()
    press(page, "Shift", "Shift")
    gains = np.subtract([probe(page, each)[0] for each in places], plain)
    assert gains.min() >= 0 < gains.mean()
    press(page, "?")
    expect(page.locator("#help")).to_contain_text("Accept, and go to the next")


def test_a_plane_that_comes_after_the_reader_has_scrolled_on_is_shown(cohort, new_page):
    page, held = new_page(f"{cohort[0]}?scan=2"), []
    page.route("**/plane?axis=1*", lambda route: held.append(route))
    page.mouse.move(*pixel(page, "coronal"))
    with page.expect_request("**/plane?axis=1&index=32*"):
        press(page, "PageDown")
    press(page, "PageDown")
    held[0].continue_()
    expect(page.locator("#coronal")).to_have_attribute("data-shown", "32")


def test_corrections_outlast_a_reload_and_a_kill_and_can_train_a_model(new_page, model, tmp_path):
    write_series(phantom("plain"), tmp_path / "scans/chest", change=in_study)
    segment(tmp_path / "scans/chest", SECOND, out := tmp_path / "out", model=model)
    arguments = tmp_path / "scans/chest", "-o", out, "--model", model
    with running(*arguments) as server:
        page = new_page(server.address)
        expect(page.locator("#saving")).to_have_text("Saved")
        press(page, "n", "i")
        seen = [volumes(page)]
        click(page, pixel(page, "axial", 52))
        seen.append(volumes(page))
        press(page, "x")
        click(page, pixel(page, "axial", -30))
        seen.append(volumes(page))
        press(page, "e")
        drag(page, pixel(page, "axial", 0, -30), pixel(page, "axial", 0, 30))
        seen.append(volumes(page))
        assert np.sign(np.diff(seen, axis=0)).ravel().tolist() == [1, -1, -1]
        press(page, "Control+z", "Control+z", "Control+y")
        assert volumes(page) == seen[2]

        press(page, "0", "o")
        click(page, place := pixel(page, "axial", -150, -150))
        expect(page.locator("#toast")).to_contain_text("no nodule here")
        press(page, "PageDown", *["ArrowDown"] * 4)
        click(page, place := pixel(page, "axial", -121, -90))
        assert probe(page, place)[0] > 0
        assert (last := volumes(page)) == [*seen[2], pytest.approx(697, rel=0.05)]
        page.reload()
        settled(page)
        assert volumes(page) == last

        other = new_page(server.address)
        press(other, "Control+z")
        expect(other.locator("#toast")).to_contain_text("made in another tab")
        assert volumes(other) == last
    expect(page.locator("#toast")).to_contain_text("The viewer has stopped")

    with running(*arguments) as server:
        page = new_page(server.address)
        assert volumes(page) == last
        assert [row["review"] for row in save(page, out)] == ["edited", "accepted"]
    assert b"A person has edited this outline" in (out / "2.25.1.sr.dcm").read_bytes()
    assert len(convert_pairs(tmp_path / "scans", out, 1, raw=tmp_path / "raw", workers=1).cases) == 2


def test_the_slider_brings_in_weaker_candidates_that_are_saved_only_if_accepted(new_page, model, tmp_path):
    write_volume(phantom("plain"), tmp_path / "chest.nii")
    with running(tmp_path / "chest.nii", "-o", tmp_path / "out", "--model", model, "--least-confidence", 1) as server:
        page = new_page(server.address)
        expect(page.locator("#empty")).to_contain_text("The detector found no nodule")
        page.locator("#weaker").fill("2")
        expect(page.locator("#findings .badge")).to_have_text(["weak", "weak"])
        press(page, "n", "a")
        assert len(save(page, tmp_path / "out")) == 1
        page.locator("#weaker").fill("0")
        expect(page.locator("#findings .badge")).to_have_text(["accepted"])


def test_a_prior_scan_scrolls_along_and_gives_each_nodules_growth(new_page, model, tmp_path):
    write_volume(visit({A: 4}, (3, -2, 9)), tmp_path / "then.nii")
    write_volume(visit({A: 5, B: 5}), tmp_path / "now.nii")
    with running(
        tmp_path / "now.nii", "--prior", tmp_path / "then.nii", "-o", tmp_path / "out", "--model", model
    ) as server:
        page = new_page(server.address)
        texts = sorted(page.locator(".growth").all_inner_texts())
        assert re.fullmatch(r"grown · \+(8|9|10)\d% \(.*\)", texts[0]) and texts[1:] == ["new"]
        page.locator("li:has(.grown)").click()
        expect(page.locator("#prior")).to_have_attribute("data-shown", "26")
        assert grey_at(page, "prior", pixel(page, "prior", 2, 2)) > 200
        page.mouse.move(*pixel(page, "prior"))
        press(page, "PageUp")
        expect(page.locator("#axial")).to_have_attribute("data-shown", "30")
        expect(page.locator("#prior")).to_have_attribute("data-shown", "36")
