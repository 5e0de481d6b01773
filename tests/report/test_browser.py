"""The page in headless Chromium. It holds no script, so a frame round it takes the measurements."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.report import runs
from tollspark.report.page import render_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x><script>document.title = 'ran'</script>"
FRAME = """<iframe style="width: 360px" srcdoc="{page}"></iframe><pre></pre><script>
onload = () => {{
  const frame = document.querySelector("iframe"), page = frame.contentDocument, root = page.documentElement;
  const inView = page.body.innerText;
  page.querySelectorAll("details").forEach(details => details.open = true);
  const overflow = [320, 360, 768, 1280].map(width => {{
    frame.style.width = width + "px";
    return root.scrollWidth - root.clientWidth;
  }});
  document.querySelector("pre").textContent = JSON.stringify({{
    overflow, inView, title: page.title, images: page.images.length,
    headings: [...page.querySelectorAll(".target h2")].map(heading => heading.innerText),
    lines: [...page.querySelectorAll(".trend .line")].map(line => line.getBoundingClientRect().width),
  }});
}};
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="No chromium on PATH.")
def test_it_fits_every_screen_and_shows_markup_as_text(tmp_path):
    names = [MARKUP, "unbroken" * 12]
    posts = [f"{text} {MARKUP} https://example.com/{'x' * 150}" for text in runs.texts(120)]
    runs.build(tmp_path, dict.fromkeys(names, posts[:60]))
    run = runs.build(tmp_path, dict.fromkeys(names, posts))
    frame = tmp_path / "frame.html"
    frame.write_text(
        '<meta charset="utf-8">' + FRAME.format(page=html.escape(render_report(run, run.manifest).decode()))
    )
    flags = ["--headless", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium refuses to start as root otherwise.
    shown = subprocess.run([CHROMIUM, *flags, "--dump-dom", frame.as_uri()], capture_output=True, text=True, check=True)
    seen = json.loads(html.unescape(re.findall(r"<pre>(.*?)</pre>", shown.stdout)[-1]))
    assert seen["overflow"] == [0, 0, 0, 0]
    assert (seen["title"], seen["images"], seen["headings"]) == ("Sentiment report, 26 November 2028", 0, names)
    headings = ["Must we act?", "How are we doing?", "Blamed most for", "Praised most for", "For the analyst"]
    assert sorted(headings, key=seen["inView"].index) == headings
    assert len(seen["inView"].split()) < 600 and "TOLL" not in seen["inView"]
    assert len(seen["lines"]) == 2
    assert min(seen["lines"]) > 500
