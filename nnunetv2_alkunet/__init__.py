"""ALKU-Net for nnU-Net v2."""
