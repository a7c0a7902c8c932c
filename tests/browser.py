"""Opening a page in Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


def evaluate(page, script, width=1200):
    """What a function's body returns on the loaded page. A policy against all scripts is lifted."""
    probe = f"""<script>onload = () => {{
        document.body.dataset.found = JSON.stringify((() => {{ {script} }})());
    }}</script>"""
    text = page.read_text()
    if "script-src" not in text:
        text = re.sub(r"<meta http-equiv[^>]*>", "", text)
    (copy := page.with_name("probed.html")).write_text(text + probe)
    options = "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"
    options += (f"--user-data-dir={page.parent}/profile", f"--window-size={width},900")
    command = ["chromium", *options, "--dump-dom", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search('data-found="([^"]*)"', dom)[1]))
