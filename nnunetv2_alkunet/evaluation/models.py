"""The predictions of several models, checked to be of the same cases in the same folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.core.errors import AlkunetError, name_some
from nnunetv2_alkunet.datasets.folds import read_splits, validation_cases
from nnunetv2_alkunet.evaluation.reference import Reference, fold_of_folder


@dataclass(frozen=True)
class ModelPredictions:
    """`fold_folders` are nnU-Net's `fold_<k>` folders. A flat folder of predictions has none."""

    name: str
    folder: Path
    predictions: Mapping[str, Path]
    fold_folders: Mapping[int, Path]


def open_models(
    reference: Reference, folders: Mapping[str, Path], folds: Sequence[int] | None, splits_file: Path | None
) -> tuple[list[ModelPredictions], dict[str, int]]:
    """The models, and each case's fold where the cases are those of a cross-validation.

    The cases are those of `folds`; else those of the folds that the model folders hold; else all the references.
    """
    trained = {name: found for name, folder in folders.items() if (found := _fold_folders(folder, folds))}
    if len({tuple(found) for found in trained.values()}) > 1:
        listed = "; ".join(f"{name} has {', '.join(map(str, found))}" for name, found in trained.items())
        raise AlkunetError(f"The models have different folds ({listed}). Name the ones they share with --folds.")

    if folds is not None:
        fold_of_case = _fold_of_case({fold: validation_cases(splits_file, [fold]) for fold in folds}, splits_file)
    elif trained:
        fold_of_case = _folds_of_trained(reference, next(iter(trained.values())), splits_file)
    else:
        fold_of_case = _folds_if_any(reference, splits_file)

    models = []
    for name, folder in folders.items():
        predictions: dict[str, Path] = {}
        for fold, fold_folder in trained.get(name, {}).items():
            cases = [case for case, own in fold_of_case.items() if own == fold]
            predictions |= _exactly(reference, fold_folder / "validation", cases, f"fold {fold}")
        if name not in trained and folds is None:
            predictions = _exactly(reference, folder, list(fold_of_case or reference.files), "the other models' folds")
        elif name not in trained:
            predictions = reference.predictions_in(folder, fold_of_case)
        models.append(ModelPredictions(name, folder, predictions, trained.get(name, {})))
    return models, fold_of_case


def _fold_folders(folder: Path, folds: Sequence[int] | None) -> dict[int, Path]:
    validations = [folder] if fold_of_folder(folder) is not None else folder.glob("fold_*/validation")
    found = {fold: path.absolute().parent for path in validations if (fold := fold_of_folder(path)) is not None}
    if not found and not any(folder.glob("fold_*")):
        return {}
    missing = [fold for fold in folds or () if fold not in found]
    if missing or not found:
        raise AlkunetError(
            f"{folder} has no fold_{missing[0] if missing else '<k>'}/validation. Train that fold, or name others with "
            "--folds. Fold 'all' validates on its training cases and is not scored."
        )
    return {fold: found[fold] for fold in sorted(folds or found)}


def _folds_of_trained(
    reference: Reference, fold_folders: Mapping[int, Path], splits_file: Path | None
) -> dict[str, int]:
    if splits_file:
        return _fold_of_case({fold: validation_cases(splits_file, [fold]) for fold in fold_folders}, splits_file)
    cases = {fold: list(reference.masks_in(folder / "validation")) for fold, folder in fold_folders.items()}
    model_folder = next(iter(fold_folders.values())).parent
    fold_of_case = _fold_of_case(cases, model_folder)
    if missing := set(reference.files) - set(fold_of_case):
        raise AlkunetError(
            f"{model_folder} has no prediction for {name_some(missing)}. If they belong to folds that were not "
            "trained, name the splits_final.json with --splits."
        )
    return fold_of_case


def _folds_if_any(reference: Reference, splits_file: Path | None) -> dict[str, int]:
    """The split's folds if it validates on each reference once. A test set has none."""
    splits = read_splits(splits_file) if splits_file else []
    if sorted(case for split in splits for case in split["val"]) != sorted(reference.files):
        return {}
    return {case: fold for fold, split in enumerate(splits) for case in split["val"]}


def _fold_of_case(cases_of_fold: Mapping[int, Sequence[str]], source: Path | None) -> dict[str, int]:
    times = Counter(case for cases in cases_of_fold.values() for case in cases)
    if twice := [case for case, count in times.items() if count > 1]:
        raise AlkunetError(f"{source} validates on {name_some(twice)} in several folds. Compare one fold at a time.")
    return {case: fold for fold, cases in cases_of_fold.items() for case in cases}


def _exactly(reference: Reference, folder: Path, cases: Sequence[str], home: str) -> dict[str, Path]:
    predictions = reference.predictions_in(folder, None if set(cases) == set(reference.files) else cases)
    if others := set(reference.masks_in(folder)) - set(cases):
        raise AlkunetError(
            f"{folder} holds {name_some(others)}, which are not in {home}. Models must share one splits_final.json; "
            "to compare on some folds only, name them with --folds."
        )
    return predictions
