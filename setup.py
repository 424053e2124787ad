"""Installs the `.pth` file through which nnU-Net finds the plugin. All else is declared in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupHook(build_py):
    """Put the `.pth` file at the top of the wheel, whether that is a regular or an editable one."""

    def run(self) -> None:
        super().run()
        top = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.mkpath(top)
        self.copy_file("nnunetv2_alkunet.pth", str(Path(top) / "nnunetv2_alkunet.pth"))


setup(cmdclass={"build_py": BuildWithStartupHook})
