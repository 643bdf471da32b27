"""The page in Chromium, with no network."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from report.made_up import failed, ladder, on, searched, store_of, traced

from k2scale.report import write_report

MARKUP = '</text></svg></pre><script>console.error(1)</script><img src=x id="injected">'


def test_the_page_works_offline_wide_and_narrow_and_shows_markup_as_text(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    trace = traced(on(x=MARKUP), 2**20)
    records = [
        *(r for minor in range(60) for r in searched(on(f"1.{minor}"), minor + 9, oom=minor + 10)),
        replace(trace, sites=[replace(trace.sites[0], function=MARKUP, law=MARKUP)]),
        *ladder(on(x=MARKUP)),
        failed(on(x=MARKUP), 2**20, summary=MARKUP, line=MARKUP, stderr=MARKUP),
    ]
    address = write_report(store_of(tmp_path / "results", records), tmp_path / "out").as_uri()
    messages, requests = [], set()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.add(request.url))
        page.goto(address)
        assert page.locator("script, #injected").count() == 0
        links = page.locator("a[href^='#']")
        assert links.evaluate_all("all => all.every(a => document.getElementById(a.hash.slice(1)))")

        evidence = page.locator("samp", has_text=MARKUP).first
        assert not evidence.is_visible()
        page.locator("#limits > summary").click()
        page.locator(".band.overflow a").click()
        evidence.wait_for(state="visible")

        page.locator(".bug > summary").first.click()
        assert page.locator("#bug-1 .command").first.is_visible()

        for width, scheme in ((1440, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            edges = page.locator(".band").evaluate_all(
                "all => all.map(b => b.getBoundingClientRect())"
            )
            assert all(0 <= edge["left"] < edge["right"] <= width for edge in edges)
    assert (messages, requests) == ([], {address})
