"""Volumes written as DICOM slices."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian


def write_series(volume, folder, series_uid="2.25.1", patient="P1", change=lambda index, tags: None):
    """Write one file a slice, with names and instance numbers out of order. Returns the files, lowest slice first."""
    grid, files = volume.grid, []
    folder.mkdir(parents=True, exist_ok=True)
    for index, number in enumerate(np.random.default_rng(0).permutation(grid.size_xyz[2])):
        tags = Dataset()
        tags.file_meta = FileMetaDataset()
        tags.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        tags.SOPClassUID, tags.SOPInstanceUID = CTImageStorage, f"{series_uid}.{index + 1}"
        tags.Modality, tags.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
        tags.PatientID, tags.SeriesInstanceUID, tags.InstanceNumber = patient, series_uid, int(number)
        tags.ImagePositionPatient = grid.to_point_mm([0, 0, index]).round(5).tolist()
        tags.ImageOrientationPatient = np.reshape(grid.direction, (3, 3)).T[:2].ravel().round(8).tolist()
        tags.PixelSpacing = list(grid.spacing_xyz_mm[1::-1])
        tags.RescaleSlope, tags.RescaleIntercept = 1, -1100 - index
        stored = (volume.voxels_zyx[index] + 1100 + index).astype(np.int16)
        tags.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        change(index, tags)
        files.append(folder / f"{series_uid}-{number}.dcm")
        tags.save_as(files[-1], enforce_file_format=True)
    return files
