"""Pages in a real browser, and what every page must get right there."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
DESKTOP, PHONE = 1280, 390

# An expression, so that any browser's driver can run it.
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
