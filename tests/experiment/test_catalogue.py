import re

import pytest

from nnunetv2_alkunet.core.errors import AlkunetError
from nnunetv2_alkunet.experiment.catalogue import ABLATIONS, NARROW, STOCK_EPOCHS, parse_models


def test_stock_and_alkunet_also_form_an_ensemble():
    entries, ensembles = parse_models(["stock:20", "alkunet", "unet3d"], epochs=7)
    assert {entry.name: entry.folder_name for entry in entries} == {
        "stock:20": "nnUNetTrainer_20epochs__nnUNetPlans__3d_fullres",
        "alkunet": "nnUNetTrainerALKUNet_7epochs__ALKUNetPlans__3d_fullres",
        "unet3d": "nnUNetTrainerALKUNet_7epochs__ALKUNetPlans__3d_fullres_unet3d",
    }
    assert [ensemble.name for ensemble in ensembles] == ["stock:20+alkunet"]
    assert parse_models(["stock", "alkunet"], default_ensemble=False)[1] == []


def test_groups_and_ensembles_name_each_model_once():
    entries, ensembles = parse_models(
        ["alkunet", "ablations", "baselines", "stock + alkunet", "own=T_1__P__2d", "own+mlp"]
    )
    assert len(entries) == 1 + 8 + 6 + 2
    assert [ensemble.name for ensemble in ensembles] == ["stock+alkunet", "own+mlp"]
    assert ensembles[1].members[0].folder_name == "T_1__P__2d"


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([], "No model"),
        (["alku"], "no model 'alku'. Choose from stock"),
        (["stock:7"], "no trainer of 7 epochs"),
        (["fast:0"], "1 or more"),
        (["fast:soon"], "1 or more"),
        (["stock", "stock:1000"], "one model twice"),
        (["stock+stock"], "is no ensemble"),
        (["stock+baselines"], "is no ensemble"),
        (["own=../T__P__2d"], "There is no model"),
    ],
)
def test_a_wrong_name_is_explained(models, message):
    with pytest.raises(AlkunetError, match=message):
        parse_models(models)


def test_the_names_are_those_that_nnunet_and_the_planner_have():
    from nnunetv2.training.nnUNetTrainer.variants.training_length import nnUNetTrainer_Xepochs as lengths

    from nnunetv2_alkunet.plugin.planner import VARIANTS

    trainers = {parse_models(["stock"], epochs)[0][0].trainer for epochs in STOCK_EPOCHS}
    assert trainers == {name for name in vars(lengths) if re.match("nnUNetTrainer", name)}
    assert {*NARROW, *ABLATIONS} == set(VARIANTS)
