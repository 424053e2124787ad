"""The manual's commands and examples, run in a reader's order on phantoms.

Bash runs the shell blocks, and hands each of nnU-Net's and our commands over to `Workspace.run`. Installing, `make` and
the demo have tests of their own. So have the viewer and the benchmark scripts, whose options alone are parsed here.
"""

import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from nnunetv2_alkunet import experiment
from tests.docs.downloads import lay_out
from tests.docs.scripts import options_of
from tests.docs.shortening import more_arguments, shorten_training
from tests.nnunet import Workspace

ROOT = Path(__file__).parents[2]
FIRST_PAGES = ["docs/getting-started.md", "README.md", "docs/data.md", "docs/training.md", "docs/predicting.md"]
PAGES = list(dict.fromkeys([*FIRST_PAGES, *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]))
RELAY = """
relay() { printf '%s\\0' "$PWD" "$@"; echo; read -r _; }
for name in alkunet pip make python $(compgen -c nnUNetv2_); do eval "$name() { relay $name \\"\\$@\\"; }"; done
"""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


class Reader:
    """Types each command once, since later pages repeat some."""

    def __init__(self, home):
        self.home, self.workspace, self.typed = home, Workspace(home / "nnunet", shorten_training), set()

    def type(self, script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = {**self.workspace.variables, "HOME": str(self.home), "PATH": path}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["bash", "-euc", RELAY + script], cwd=self.home, env=variables, **pipes) as shell:
            try:
                for line in shell.stdout:
                    folder, *words = line.split("\0")[:-1]
                    if tuple(words) not in self.typed:
                        self.typed.add(tuple(words))
                        os.chdir(folder)
                        self.run(*words)
                    print(file=shell.stdin, flush=True)
            except BaseException:
                shell.kill()
                raise
        assert shell.returncode == 0

    def run(self, name, *arguments):
        if name == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
        elif name == "python":
            assert options_of(*arguments)
        elif arguments[0] == "view":  # it would serve for ever
            self.workspace.run(name, *arguments, "--help")
        elif name != "pip" and arguments != ("demo",):
            self.workspace.run(name, *arguments, *more_arguments(name, *arguments))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    home = tmp_path_factory.mktemp("manual") / "my hôme"
    lay_out(home, tmp_path_factory.mktemp("sources"))
    return Reader(home)


@pytest.mark.parametrize("page", PAGES)
def test_each_command_and_example_runs(reader, page, monkeypatch):
    monkeypatch.chdir(reader.home)
    for name, value in reader.workspace.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(experiment, "benchmark", partial(experiment.benchmark, dry_run=True))
    assert {language for language, _ in blocks(page)} <= {"sh", "python", "json"}
    for language, code in blocks(page):
        if language == "json":
            ((name, entries),) = json.loads(f"{{{code}}}").items()
            reader.workspace.configure(16, name, **entries)
    reader.type("".join(code for language, code in blocks(page) if language == "sh"))
    os.chdir(reader.home)
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_to_a_file_and_its_heading(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
