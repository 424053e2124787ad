"""Balls in lung, and a model that calls everything dense a nodule, so that tests know the right mask exactly."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from nnunetv2_alkunet.imaging import Grid, Volume
from nnunetv2_alkunet.nodules.card import METADATA_KEY, Card

LUNG_HU, BALL_HU = -850, 50
GRID = Grid((90, 80, 40), (0.8, 0.8, 1.5), (10.0, 20.0, -100.0))
FIRST, SECOND, NOWHERE = (30.0, 40.0, -80.0), (62.0, 62.0, -60.0), (62.0, 30.0, -85.0)


def ball(grid, centre_xyz_mm, radius_mm):
    """Each voxel's signed distance from the ball's surface."""
    return np.linalg.norm(grid.to_point_mm(np.indices(grid.size_xyz).T) - centre_xyz_mm, axis=-1) - radius_mm


def scene(*distances_mm, grid=GRID):
    share = np.clip(0.5 - np.min(distances_mm, axis=0) / 2, 0, 1)
    return Volume(np.rint(LUNG_HU + share * (BALL_HU - LUNG_HU)).astype(np.int16), grid)


def ball_at(centre_xyz_mm, radius_mm):
    """A function from points to HU."""

    def hu_at(points_xyz_mm):
        distances_mm = np.linalg.norm(points_xyz_mm - centre_xyz_mm, axis=-1) - radius_mm
        return LUNG_HU + np.clip(0.5 - distances_mm / 2, 0, 1) * (BALL_HU - LUNG_HU)

    return hu_at


def two_balls():
    return scene(ball(GRID, FIRST, 5.5), ball(GRID, SECOND, 8))


def ball_mm3(radius_mm):
    return 4 / 3 * np.pi * radius_mm**3


def threshold_model(presence_logit=None, **entries):
    """The bytes of an exported model whose boundary lies halfway between lung and ball."""
    slope, level = 0.001, (presence_logit or 0) / 2
    offset = -slope * (LUNG_HU + BALL_HU) / 2
    arrays = {"weights": np.reshape([-slope, slope], (2, 1, 1, 1, 1)), "biases": np.array([-offset, offset]) + level}
    image, logits = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("image", "logits"))
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", *arrays], ["logits"])],
        "threshold",
        [image],
        [logits],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    defaults = {
        "name": "threshold",
        "folds": ["all"],
        "size_xyz": [32] * 3,
        "spacing_xyz_mm": [1.0] * 3,
        "normalization": ["CTNormalization"],
        "mirror_axes_zyx": [0, 1, 2],
        "labels": {"background": 0, "nodule": 1},
        "has_presence": presence_logit is not None,
    }
    helper.set_model_props(model, {METADATA_KEY: Card(**defaults | entries).to_json()})
    return model.SerializeToString()
