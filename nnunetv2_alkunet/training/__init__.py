"""The training engine: data on the device, augmentation there, the captured step, and checkpoints."""
