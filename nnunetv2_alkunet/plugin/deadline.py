"""Ending a training at the time that `alkunet benchmark --minutes` sets, with a checkpoint to go on from."""

import math
import os
import sys
import time
from pathlib import Path
from typing import Any

STOP_AT = "ALKUNET_STOP_AT"  # in seconds since 1970
PAUSED_STATUS = 75


def seconds_left() -> float:
    return float(os.environ.get(STOP_AT, math.inf)) - time.time()


def pause_between_epochs(trainer_class: Any) -> None:
    """For nnU-Net's own trainers, which save only every 50 epochs. This package's can stop at any step."""
    end_epoch = trainer_class.on_epoch_end

    def on_epoch_end(trainer: Any) -> None:
        seconds = time.time() - trainer.logger.get_value("epoch_start_timestamps", step=-1)
        is_due = not hasattr(trainer, "save_progress") and trainer.current_epoch + 1 < trainer.num_epochs
        end_epoch(trainer)
        if is_due and seconds > seconds_left():
            trainer.current_epoch -= 1  # nnU-Net saves before it counts on
            trainer.save_checkpoint(str(Path(trainer.output_folder, "checkpoint_latest.pth")))
            sys.exit(PAUSED_STATUS)

    trainer_class.on_epoch_end = on_epoch_end
