"""The HTML report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import FORMAT_1

from compilecheck import Report
from compilecheck.render import html


def test_the_page_in_a_browser(hostile):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, events = browser.new_page(), []
        page.on("dialog", events.append)
        page.on("request", events.append)
        page.set_content(html.write(hostile))
        colours = {
            page.locator(f".grid td.{name}").first.evaluate("cell => getComputedStyle(cell).color")
            for name in ("pass", "failure0")
        }
        traceback = page.locator("details", has_text="Traceback").locator("pre")
        assert len(colours) == 2 and not traceback.is_visible()
        page.get_by_text("Traceback").click()
        assert "<script>alert(1)</script>" in traceback.inner_text() and not events
        page.set_content(html.write(Report.load(FORMAT_1 / "triage.json")))
        assert page.locator("svg line.edge").count() == 2 and page.locator("h1 + figure").count() == 1
        assert page.locator(".plot .pass circle").count() > 20 and page.locator(".plot .failure0 .cross").count() > 20
        assert page.locator(".pass .cross, .failure0 circle").count() == 0
        assert page.locator("a").first.get_attribute("href").startswith("https://github.com/pytorch/")
        assert page.locator("h2.failure0").inner_text().startswith("Failure A: NotImplementedError")
        browser.close()
