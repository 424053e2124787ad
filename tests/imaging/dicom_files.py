"""Volumes written as DICOM slices."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian

from nnunetv2_alkunet.imaging import Grid, Volume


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


def write_sampled(hu_at, folder, heights_mm, tilt_degrees=0, corner_xy_mm=(10, 20), size_xy=(90, 80), **keywords):
    """Slices of 0.8 mm pixels at these heights of the table, as a tilted gantry would sample `hu_at(points)`."""
    cosine, sine = np.cos(np.radians(tilt_degrees)), np.sin(np.radians(tilt_degrees))
    direction = (1, 0, 0, 0, cosine, -sine, 0, sine, cosine)
    grids = [Grid((*size_xy, 1), (0.8, 0.8, 1), (*corner_xy_mm, float(z)), direction) for z in heights_mm]
    hu_zyx = np.vstack([hu_at(grid.to_point_mm(np.indices(grid.size_xyz).T)) for grid in grids])
    further = keywords.pop("change", lambda index, tags: None)

    def place(index, tags):
        tags.ImagePositionPatient = np.round(grids[index].origin_xyz_mm, 5).tolist()
        tags.StudyInstanceUID, tags.FrameOfReferenceUID, tags.InstanceNumber = "2.25.7", "2.25.8", index + 1
        further(index, tags)

    volume = Volume(np.rint(hu_zyx).astype(np.int16), Grid(hu_zyx.shape[::-1], (0.8, 0.8, 1), direction=direction))
    return write_series(volume, folder, change=place, **keywords)


def dataset(**values):
    tags = Dataset()
    tags.update(values)
    return tags


def join_as_frames(files, file, syntax=None):
    """Replace slices by one Enhanced CT file, whose frames each have their own rescaling."""
    slices = [dcmread(each) for each in files]

    def group(tags, *keywords):
        return [dataset(**{keyword: tags.pop(keyword).value for keyword in keywords})]

    whole, pixels = slices[0], np.stack([each.pixel_array for each in slices])
    whole.PerFrameFunctionalGroupsSequence = [
        dataset(
            PlanePositionSequence=group(each, "ImagePositionPatient"),
            PixelValueTransformationSequence=group(each, "RescaleSlope", "RescaleIntercept"),
        )
        for each in slices
    ]
    planes = {"PlaneOrientationSequence": "ImageOrientationPatient", "PixelMeasuresSequence": "PixelSpacing"}
    whole.SharedFunctionalGroupsSequence = [dataset(**{key: group(whole, inner) for key, inner in planes.items()})]
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = EnhancedCTImageStorage
    whole.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
    if syntax:
        whole.compress(syntax, generate_instance_uid=False)
    for each in files:
        each.unlink()
    whole.save_as(file, enforce_file_format=True)
    return file
