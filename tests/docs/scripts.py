"""Running the scripts of `benchmarks/` in this process."""

import argparse
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class _ParsedError(Exception):
    pass


def run_script(script, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        patch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(ROOT / script), run_name="__main__")


def options_of(script, *arguments):
    """What the script's own parser makes of the arguments."""

    def parse_and_stop(parser, parse=argparse.ArgumentParser.parse_args):
        raise _ParsedError(parse(parser))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_ParsedError) as stopped:
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        run_script(script, *arguments)
    return stopped.value.args[0]
