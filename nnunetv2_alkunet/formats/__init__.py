"""Other programs' files: point lists, tables of nodules, DICOM-SEG and SR, and 3D Slicer's segmentations."""
