"""Draw docs/segment.png: what `segment` makes of a click in the demo's phantom.

python benchmarks/segmenting_picture.py [FILE]
"""

import io
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet import Segmenter
from nnunetv2_alkunet.formats.luna_tables import read_places
from nnunetv2_alkunet.imaging import read_volume
from nnunetv2_alkunet.nodules.views import draw_views

PICTURE = Path(__file__).parents[1] / "docs/segment.png"
SCAN, NODULE = 2, 2  # a large one, in thin slices


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_phantom_luna16(folder, scans=SCAN + 1)
        uid, points = list(read_places(folder / "annotations.csv").items())[SCAN]
        scan = folder / f"subset{SCAN}/{uid}.mhd"
        nodule = Segmenter().at(read_volume(scan), points[NODULE])
        _, views = draw_views(nodule.scan, nodule.mask)

    figure = Figure((8.8, 2.75), dpi=100, layout="constrained")
    for axes, (caption, png) in zip(figure.subplots(1, 4), views.items(), strict=True):
        axes.imshow(Image.open(io.BytesIO(png)).convert("RGB"))
        axes.set_title(caption, fontsize=10)
        axes.axis("off")
    figure.supxlabel(
        "A synthetic phantom: {volume_mm3:.0f} mm³ (90% interval {volume_low_mm3:.0f} to {volume_high_mm3:.0f}), "
        "{long_axis_mm:.1f} × {short_axis_mm:.1f} mm, {mean_hu:.0f} HU".format(**asdict(nodule.measurements)),
        fontsize=11,
    )
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    Image.open(stream).convert("RGB").quantize(256).save(sys.argv[1] if sys.argv[1:] else PICTURE, optimize=True)


if __name__ == "__main__":
    main()
