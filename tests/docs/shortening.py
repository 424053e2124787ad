"""What makes the manual's commands end in seconds. Their own words are left as they are."""

SHORT_RECIPE = {"epochs": 1, "steps_per_epoch": 2, "validation_steps": 1, "batch_size": 2}


def more_arguments(name, *arguments):
    if name == "nnUNetv2_train":
        return ["-device", "cpu"]
    if name == "nnUNetv2_plan_and_preprocess":
        return ["-np", "1", "-npfp", "1"]
    return {"convert": ["--size", "16", "--workers", "1"], "benchmark": ["--dry-run"]}.get(arguments[0], [])


def shorten_training():
    """Runs in the command's process, before it starts."""
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    from nnunetv2_alkunet.plugin import settings
    from nnunetv2_alkunet.plugin.names import TRAINER_MODULES, find_class

    recipe_for, initialize = settings.recipe_for, nnUNetTrainer.initialize
    settings.recipe_for = lambda *arguments: recipe_for(*arguments).changed(SHORT_RECIPE)
    for name in TRAINER_MODULES:
        find_class(name).preferred_keywords = {"width": 2}

    def initialize_for_two_steps(trainer):
        trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, 2, 1
        trainer.configuration_manager.configuration["batch_size"] = 2
        initialize(trainer)

    nnUNetTrainer.initialize = initialize_for_two_steps
