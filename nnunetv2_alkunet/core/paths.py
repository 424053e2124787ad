"""Listing folders, and what must hold of a path before it is used."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError


def visible_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files under `folder` in order of name, through links too, without hidden files and folders."""
    if not folder.is_dir():
        raise AlkunetError(f"{folder} is not a folder. Check the path.")
    if folder.resolve() in _above:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from visible_files(path, _above | {folder.resolve()})
        elif path.is_file() or path.is_symlink():
            yield path


def is_nifti(file: Path) -> bool:
    return file.name.lower().endswith((".nii", ".nii.gz"))


def require_writable(folder: Path) -> None:
    """Refuse, before any long work, a folder that could not take its results. Nothing is created."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise AlkunetError(f"{nearest} is a file. Name a folder for the output.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise AlkunetError(f"{nearest} is read-only. Name another place for the output, or allow writing there.")


def require_utf8_name(path: str | Path) -> None:
    """ITK ends the whole process when it is given any other name, as an old archive can leave."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise AlkunetError(f"The name {str(path)!a} is not UTF-8 text. Rename the file or folder.") from None


def program(name: str) -> str:
    """This environment's nnU-Net command, whether or not the environment is activated."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not found:
        raise AlkunetError(f"{name} was not found. Install nnunetv2, and put its commands on the PATH.")
    return found
