"""nnU-Net's three folders, as its environment variables name them. Importing nnU-Net to ask it would take seconds."""

import os
from pathlib import Path

RAW, PREPROCESSED, RESULTS = VARIABLES = ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")


def root(variable: str) -> Path | None:
    return Path(os.environ[variable]).absolute() if os.environ.get(variable) else None


def find_in(variable: str, *names: str) -> Path | None:
    """The file or folder at `names` under that root, if the variable is set and it exists."""
    folder = root(variable)
    return folder.joinpath(*names) if folder and folder.joinpath(*names).exists() else None
