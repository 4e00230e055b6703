"""Pages in a real browser, and what every page must get right there."""

import html
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
needs_firefox = pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
DESKTOP, PHONE = 1280, 390

LAYOUT_FAULTS = """(() => {
  const faults = [];
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push(`the page is ${root.scrollWidth} px wide`);
  const isShown = (element) => element.checkVisibility() && element.getBoundingClientRect().width > 0;
  for (const svg of [...document.querySelectorAll("svg")].filter(isShown)) {
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")].filter(isShown).map((text) => {
      const matrix = text.getScreenCTM();
      const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(matrix.a, matrix.b);
      const { left, right, top, bottom } = text.getBoundingClientRect();
      const leading = 0.15 * size; // a line's box is taller than its letters
      return { name: text.textContent, size, left, right, top: top + leading, bottom: bottom - leading };
    });
    labels.forEach((a, n) => {
      if (a.size < 8.5) faults.push(`${a.name} is ${a.size.toFixed(1)} px high`);
      if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1 || a.bottom > frame.bottom + 1)
        faults.push(`${a.name} is cut`);
      for (const b of labels.slice(n + 1))
        if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
          faults.push(`${a.name} overlaps ${b.name}`);
    });
  }
  for (const box of document.querySelectorAll("h1, h2, h3, p, li, td, th, figcaption, .card"))
    if (isShown(box) && box.scrollWidth > box.clientWidth + 1 && !/auto|scroll/.test(getComputedStyle(box).overflowX))
      faults.push(`${box.textContent.trim().slice(0, 40)} runs out of its box`);
  return faults;
})()"""


@contextmanager
def watched_page(**options):
    """A page that must end without an error, a dialog or a request. `options` are Playwright's, such as `has_touch`."""
    complaints = []

    def requested(request):
        if not request.url.startswith(("data:", "blob:")) and not (
            request.is_navigation_request() and request.url.startswith("file:")
        ):
            complaints.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        page = browser.new_page(**options)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.on("request", requested)
        yield page
    assert complaints == []


def layout_faults(page):
    """Labels that overlap, are cut or are too small, and what runs out of its box, on a desktop and on a phone."""
    faults = []
    for width in (PHONE, DESKTOP):
        page.set_viewport_size({"width": width, "height": 850})
        faults += [f"at {width} px, {fault}" for fault in page.evaluate(LAYOUT_FAULTS)]
    return faults


_FIREFOX_SETTINGS = {
    "browser.dom.window.dump.enabled": True,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
_FIREFOX_PROBE = f"""<script>
const complaints = [];
addEventListener("error", (event) => complaints.push(event.message));
addEventListener("securitypolicyviolation", (event) => complaints.push(`request of ${{event.blockedURI}}`));
addEventListener("load", () => {{
  const check = () => complaints.push(...{LAYOUT_FAULTS});
  check();
  for (const choice of document.querySelectorAll("select")) {{
    choice.selectedIndex = choice.length - 1;
    choice.dispatchEvent(new Event("change"));
  }}
  check();
  dump(`\\nFAULTS ${{JSON.stringify(complaints.map((fault) => `at ${{innerWidth}} px, ${{fault}}`))}}\\n`);
}});
</script>"""


def faults_in_firefox(files, folder):
    """Errors, requests and layout faults of these pages at both widths, as they open and with each list's last choice.

    Playwright drives only its own build of Firefox, so each page gets a script that prints what it finds.
    """
    probed = [file.read_text("utf-8").replace("<head>", f"<head>{_FIREFOX_PROBE}", 1) for file in files]
    frames = [
        f'<iframe width="{width}" height="850" srcdoc="{html.escape(page)}"></iframe>'
        for page in probed
        for width in (PHONE, DESKTOP)
    ]
    (folder / "frames.html").write_text(f'<!doctype html><meta charset="utf-8">{"".join(frames)}', "utf-8")
    settings = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _FIREFOX_SETTINGS.items())
    (folder / "user.js").write_text("".join(settings))
    line = [FIREFOX, "--headless", "--no-remote", "--profile", folder, "--screenshot", folder / "frames.png"]
    done = subprocess.run(
        [*line, (folder / "frames.html").as_uri()],
        env=os.environ | {"HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=300,
        check=True,
    )
    reports = re.findall("^FAULTS (.*)", done.stdout, re.MULTILINE)
    assert len(reports) == len(frames), done.stdout + done.stderr
    return [fault for report in reports for fault in json.loads(report)]
