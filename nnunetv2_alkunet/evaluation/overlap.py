"""Scores that follow from counting voxels."""

from math import nan


def overlap_scores(tp: int, fp: int, fn: int, tn: int) -> dict[str, float]:
    """nnU-Net's scores under its own keys, with PPV, SEN and the means over background and foreground.

    A missed nodule scores 0 on Dice, PPV and SEN. With an empty reference SEN is undefined (NaN), and with an empty
    prediction as well, all are.
    """
    foreground, background = dice_sen_ppv(tp, fp, fn), dice_sen_ppv(tn, fn, fp)
    return {
        **foreground,
        "IoU": tp / (tp + fp + fn) if tp + fp + fn else nan,
        **{f"{name}_two_class": (score + background[name]) / 2 for name, score in foreground.items()},
        "TP": tp,
        "FP": fp,
        "FN": fn,
        "TN": tn,
        "n_pred": tp + fp,
        "n_ref": tp + fn,
    }


def dice_sen_ppv(tp: int, fp: int, fn: int) -> dict[str, float]:
    if not tp + fp + fn:
        return {"Dice": nan, "SEN": nan, "PPV": nan}
    return {
        "Dice": 2 * tp / (2 * tp + fp + fn),
        "SEN": tp / (tp + fn) if tp + fn else nan,
        "PPV": tp / (tp + fp) if tp + fp else 0.0,
    }


def volume_scores(reference_mm3: float, prediction_mm3: float) -> dict[str, float]:
    """Errors are the prediction less the reference, so a positive one is an overestimate."""
    error_mm3 = prediction_mm3 - reference_mm3
    return {
        "volume_ref_mm3": reference_mm3,
        "volume_pred_mm3": prediction_mm3,
        "volume_error_mm3": error_mm3,
        "volume_abs_error_percent": 100 * abs(error_mm3) / reference_mm3 if reference_mm3 else nan,
    }
