from dataclasses import dataclass
from pathlib import Path

from nnunetv2_alkunet.experiment.jobs import FINISHED, Job


@dataclass(frozen=True)
class ShellJob(Job):
    """Finished once its script has made the file `$1`."""

    result: Path
    script: str = 'touch "$1"'

    @property
    def key(self):
        return self.result.name

    title = key

    def action(self):
        return FINISHED if self.result.exists() else "run"

    def command(self):
        return ["sh", "-c", self.script, "sh", str(self.result)]
