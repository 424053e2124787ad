"""LUNA-16, LIDC-IDRI and your own masks as nnU-Net datasets."""
