"""Remakes docs/console.png from the demo. It needs chromium, and looks best with the font Inter."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

HANDRAIL = Path(sys.executable).with_name("handrail")
PICTURE = Path(__file__).resolve().parents[1] / "docs" / "console.png"


def photograph(link: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 860}, device_scale_factor=1.5)
        page.goto(link)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Runs").click()
        page.get_by_role("link", name="nightly").click()
        page.get_by_text("Steps").wait_for()
        page.screenshot(path=PICTURE)


with tempfile.TemporaryDirectory() as folder:
    database = ["--db", f"{folder}/handrail.db"]
    subprocess.run([HANDRAIL, "demo", *database], stdout=subprocess.DEVNULL, check=True)
    subprocess.run(
        [HANDRAIL, "users", "add", "dana", "--role=operator", "--role=auditor", "--role=starter", *database], check=True
    )
    command = [HANDRAIL, "serve", "--app", "demo", "--port", "0", "--as", "dana", *database]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            photograph(next(found[0] for line in server.stdout or () if (found := re.search(r"http\S+code=\S+", line))))
        finally:
            server.terminate()
