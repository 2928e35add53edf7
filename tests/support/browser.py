"""Real Chromium, which is given nothing to reach but loopback."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

NOT_INSTALLED = "needs Chromium on PATH: install your system's package, such as Debian's chromium"

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := find_chromium()):
        raise RuntimeError(f"This {NOT_INSTALLED}.")
    flags = [*_FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser


def log_in(page: Page, url: str, password: str) -> None:
    """As the admin, on the way to `url`."""
    page.goto(url)
    page.get_by_label("User").fill("admin")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(url)


def complaints(page: Page) -> list[str]:
    """A list that grows with the console's errors and warnings, and with uncaught exceptions."""
    found: list[str] = []
    page.on("console", lambda each: found.append(each.text) if each.type in ("error", "warning") else None)
    page.on("pageerror", lambda error: found.append(str(error)))
    return found
