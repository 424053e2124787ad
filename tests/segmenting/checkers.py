"""DICOM-SEG and SR files, read without the library that wrote them."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}: install Debian's dcmtk and dicom3tools")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True)
    return done.stdout + done.stderr


def assert_valid_dicom(folder, name="*"):
    (seg,), (sr,) = folder.glob(f"{name}.seg.dcm"), folder.glob(f"{name}.sr.dcm")
    for file, kind in ((seg, "Segmentation"), (sr, "Comprehensive3DSR")):
        findings = tool("dciodvfy", file)
        assert kind in findings.splitlines()
        assert "Error" not in findings
    assert "TID 1500" in tool("dsrdump", "+Pt", sr)


def seg_frames(folder):
    """Each frame's reference to its source, its position, its pixels, and the patient's points of those marked."""
    (file,) = folder.glob("*.seg.dcm")
    seg = pydicom.dcmread(file)
    shared = seg.SharedFunctionalGroupsSequence[0]
    axes = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))[::-1]
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        (measures,) = frame.get("PixelMeasuresSequence") or shared.PixelMeasuresSequence
        position = np.array(frame.PlanePositionSequence[0].ImagePositionPatient, float)
        points = position + np.argwhere(pixels) * np.array(measures.PixelSpacing, float) @ axes
        yield frame.DerivationImageSequence[0].SourceImageSequence[0], position, pixels, points
