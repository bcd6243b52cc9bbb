"""The page in a real browser: on a desktop, on a phone and as a PDF."""

import copy
import re
from itertools import pairwise
from unicodedata import normalize
from xml.etree import ElementTree

import pytest
from sample_study import (
    crowded,
    hostile,
    of_kind,
    render,
    sample,
    with_phone_data,
)
from support import SAMPLES, run, tool

from edgeproof.verdicts.loading import load_study


@pytest.fixture
def record():
    return sample()


def every_kind(_record):
    return load_study(SAMPLES / "v1/studies/every-kind").to_dict()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium"), args=["--disable-background-networking"]
        )


@pytest.mark.parametrize("change", [copy.copy, hostile, crowded, with_phone_data])
@pytest.mark.slow
def test_the_page_in_a_browser(browser, record, tmp_path, change):
    render(change(record), tmp_path)
    for width, height in ((1280, 900), (1000, 800), (375, 800)):
        page, requests = browser.new_page(viewport={"width": width, "height": height}), []
        page.on("request", lambda request: requests.append(request.url))  # noqa: B023
        page.goto((tmp_path / "index.html").as_uri())
        assert page.locator("body").inner_text().startswith("Do not release")
        assert page.locator("header li").first.bounding_box()["y"] < height
        assert page.locator(".card h2").all_text_contents() == [
            "Best settings",
            "What is worth it",
            "Which tokenizers are safe",
            "Which claims held",
            "What was not checked",
        ]
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert (
            page.evaluate("document.documentElement.scrollWidth") <= width
            and page.locator("nav").is_visible()
        )
        too_wide = (
            "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.textContent.slice(0, 200))"
        )
        assert page.locator(".scroll, .tokens").evaluate_all(too_wide) == []
        assert page.evaluate(
            "[...document.images].every(image => image.naturalWidth > 0 && image.src.startsWith('data:'))"
        )
        assert page.locator("figure").count() >= 8 and page.locator("script, [onerror]").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
    page.reload()
    page.emulate_media(media="print")
    boxes = page.locator(".card").evaluate_all(
        "cards => cards.map(card => card.getBoundingClientRect().toJSON())"
    )
    assert all(above["bottom"] <= below["top"] for above, below in pairwise(boxes))
    assert page.locator("[id^=provenance] td").first.is_visible()
    assert len((tmp_path / "report.md").read_text()) < 65_536


def numbers(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


@pytest.mark.parametrize("change", [copy.copy, crowded, with_phone_data])
@pytest.mark.slow
def test_each_number_on_the_first_screen_is_in_the_evidence_that_it_links_to(
    browser, record, tmp_path, change
):
    render(change(record), tmp_path)
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    linked = page.locator(".card li").evaluate_all(
        """items => items.map(item => [item, item.querySelector('a')])
        .filter(([item, link]) => link)
        .map(([item, link]) => [item, document.getElementById(link.hash.slice(1)).closest('section')])
        .map(([item, section]) => [item.textContent, section.innerHTML.replace(/<[^>]*>/g, ' ')])"""
    )
    assert len(linked) > 5
    for line, evidence in linked:
        assert numbers(line) <= numbers(evidence), line


@pytest.mark.parametrize("change", [copy.copy, every_kind, with_phone_data])
@pytest.mark.slow
def test_the_pdf_has_readable_text_and_every_folded_table(browser, record, tmp_path, change):
    render(change(record), tmp_path)
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    folded = page.locator(".table:not([open]) > summary").all_text_contents()
    page.pdf(path=tmp_path / "a.pdf", format="A4")
    # At this zoom a size is in thirds of a point.
    run([tool("pdftohtml"), "-xml", "-i", "-q", "-zoom", "3", "a.pdf", "a"], cwd=tmp_path)
    printed = ElementTree.parse(tmp_path / "a.xml")
    assert min(int(font.get("size")) for font in printed.iter("fontspec")) >= 8 * 3
    text = normalize("NFKC", "".join(printed.getroot().itertext()))  # The font joins "fi" into one glyph.
    assert folded and [title for title in folded if "".join(title.split()) not in "".join(text.split())] == []


@pytest.mark.slow
def test_a_link_opens_the_folded_part_that_it_points_into(browser, record, tmp_path):
    (check, *_) = of_kind(record, "check")
    record["results"].append(check | {"check": "sound"})
    render(record, tmp_path)
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    link = page.locator(".card li", has_text="sound").first.locator("a")
    target = page.locator(link.get_attribute("href"))
    assert not target.is_visible()
    link.click()
    assert target.is_visible()
