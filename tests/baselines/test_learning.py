"""Each baseline, narrowed, learns synthetic nodules. The scores say nothing of accuracy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dataset_conversion import ConversionSettings, convert_luna16
from dataset_conversion.phantoms import write_phantom_luna16
from nnunetv2_alkunet.baselines import NAMES
from nnunetv2_alkunet.imaging import read_as_stored
from tests.baselines.test_baselines import NARROW, build

SIDE, HELD_OUT, MOST_STEPS = 16, 16, 150
LEARNED = 0.7


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantom_luna16(folder / "scans", scans=12)
    settings = ConversionSettings(size=SIDE, spacing_mm=1.5)
    convert_luna16(folder / "scans", folder / "scans/xml", 1, settings, raw=folder, workers=1)
    images, labels = (
        torch.from_numpy(
            np.stack([read_as_stored(file).voxels_zyx for file in sorted(folder.glob(f"Dataset*/{part}/*"))])
        )
        for part in ("imagesTr", "labelsTr")
    )
    return (images.float() + 300) / 450, labels.long()


def mosaics(cubes, tiles):
    """Crops side by side, in place of the padding that a network would put round a single one."""
    tiled = cubes.reshape(-1, *tiles, SIDE, SIDE, SIDE).permute(0, 1, 4, 2, 5, 3, 6)
    return tiled.reshape(-1, *(SIDE * count for count in tiles))


def dice(foreground, labels):
    return 2 * (foreground * labels).sum() / (foreground.sum() + labels.sum())


def test_no_threshold_does_as_well(phantoms):
    images, labels = (part[:HELD_OUT] for part in phantoms)
    assert max(dice(images > level, labels) for level in np.linspace(-1.5, 1, 26)) < LEARNED


@pytest.mark.parametrize("name", NAMES)
def test_learns_the_phantoms(name, phantoms):
    images, labels = phantoms
    torch.manual_seed(0)
    network = build(name, **NARROW[name])
    tiles = {16: (1, 1, 2), 32: (2, 2, 4)}[network.stride]
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3 if name == "nnformer" else 1e-2, betas=(0.8, 0.9))
    for step in range(1, MOST_STEPS + 1):
        chosen = HELD_OUT + torch.randperm(len(images) - HELD_OUT)[: np.prod(tiles)]
        logits, target = network(mosaics(images[chosen], tiles)[:, None]), mosaics(labels[chosen], tiles)
        optimizer.zero_grad()
        (F.cross_entropy(logits, target) - dice(logits.softmax(1)[:, 1], target)).backward()
        optimizer.step()
        if step % 10 == 0:
            with torch.no_grad():
                predicted = network(mosaics(images[:HELD_OUT], tiles)[:, None]).argmax(1)
            score = dice(predicted, mosaics(labels[:HELD_OUT], tiles))
            if score > LEARNED:
                break
    assert score > LEARNED
