"""Segmenting a nodule at a point, in ONNX Runtime. Imports no torch. `command.segment` is the way in."""
