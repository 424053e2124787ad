"""Point `nnUNet_extTrainer` at this folder where Python reads no `.pth` file, as under PYTHONPATH."""
