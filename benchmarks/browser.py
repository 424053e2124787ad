"""`alkunet view` as a process of its own, and Chromium on it. For the viewer's benchmark and its tests."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextmanager
def running(*arguments: object) -> Iterator[Any]:
    """Yields the process, with its `address`. It is killed at the end, as a crash would."""
    command = [sys.executable, "-c", "from nnunetv2_alkunet.cli.main import main; main()", "view", "--no-browser"]
    with subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            process.address = next(match[0] for line in process.stdout if (match := re.search(r"http://\S+", line)))
            yield process
        finally:
            process.kill()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


def settled(page: Page, timeout_ms: int = 90_000) -> None:
    """Wait until the search has ended, no step is under way, and each view shows a plane."""
    page.wait_for_selector("body:not(.working):has(#saving:not(:empty)) #busy", state="attached", timeout=timeout_ms)
    page.wait_for_selector("#busy", state="hidden", timeout=timeout_ms)
    page.wait_for_selector("canvas:not([data-shown]), canvas[data-shown='']", state="detached", timeout=timeout_ms)
