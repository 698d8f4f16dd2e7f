"""The page of `capacity --html`, in a real browser."""

import os
from pathlib import Path

import pytest

from tests.support.browser import Browser
from tests.support.engine import l4, profile
from tests.support.insight import busy_example, card, on_cluster, whole_card

FOCUSED = "document.activeElement.getAttribute('aria-label')"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    page = tmp_path / "capacity.html"

    def open_page(objects, **options):
        assert on_cluster(objects, "capacity", "--html", page).status == 0
        browser.open(page, **options)

    yield open_page
    assert browser.requests == [page.as_uri()]
    assert not browser.complaints


def test_choosing_a_profile_redraws_the_map_and_the_figures(browser, show):
    show(busy_example(), height=870)
    assert browser.texts(".zone h2") == ["zone-a", "zone-b", "zone-c"]
    assert "cad 8 of 20 seats free" in browser.texts(".profile")

    browser.click(".profile:has([value=office])")
    assert browser.texts(".node.open b") == ["t4-shared-b", "t4-shared-c"]
    assert browser.texts(".node.open .seats") == ["2 of 8 seats free", "5 of 8 seats free"]
    assert len(browser.texts(".node.open .pips .used")) == 9

    browser.click(".profile:has([value=cad])")
    assert browser.texts(".node.full b") == ["l4-a"]
    assert "l40s-c L40S cordoned" in browser.texts(".node")
    assert {"zone-a 2 8", "NVIDIA-L40S 3 8", "Zone zone-a 5 desktops displaced 6 12"} <= set(browser.texts("tr"))
    browser.click("[aria-label^='t4-a,']")
    assert "For cad: no seats. It has less than 24Gi (Tesla-T4, 16Gi)." in browser.texts("#node p")
    if target := os.environ.get("DESKFIT_SCREENSHOT"):
        Path(target).write_bytes(browser.screenshot())


def test_the_keyboard_reaches_every_control_and_every_node(browser, show):
    show(busy_example())
    browser.press("Tab", "ArrowRight")
    assert browser.texts("#summary h2") == ["Profile cad"]

    browser.press("Tab", "Tab", "Tab")
    visited = []
    for _ in range(13):
        visited += browser.texts("#node h2")
        browser.press("ArrowRight")
    assert visited == browser.texts(".node b")

    browser.press("Home", "ArrowDown")
    assert browser.value(FOCUSED) == "l4-b, NVIDIA-L4, 2 of 4 in use, 2 of 4 seats free"
    browser.press("Tab")
    assert not browser.value("document.activeElement.matches('.node')")


def test_filters_narrow_the_map(browser, show):
    show(busy_example())
    browser.click("#search")
    browser.write("L40S zone-b")
    assert browser.texts(".node b") == ["l40s-b"]
    browser.click("#eligible")
    assert browser.texts("#shown") == ["0 of 13 nodes"]


def test_text_from_the_cluster_stays_text(browser, show):
    markup = "</script><!--<b id=marked>$data \u00fc\u2028"
    show([card(markup, markup, labels=l4(product=markup)), profile(gpu={})])
    browser.click(".node")
    assert browser.value("[...document.querySelectorAll('#node h2, .zone h2')].map(e => e.textContent)") == [markup] * 2
    assert browser.value("document.querySelectorAll('#marked').length") == 0


def test_five_thousand_nodes_can_be_searched_and_walked(browser, show):
    show([whole_card(), *(card(f"n{index:04}", "abc"[index % 3], 4) for index in range(5000))])
    assert browser.texts(".profile") == ["cad 20,000 of 20,000 seats free"]
    assert browser.value("document.querySelectorAll('.dense .node').length") == 5000
    browser.press("Tab", "Tab", "Tab", "Tab", "End")
    assert browser.value(FOCUSED).startswith("n4997,")
    browser.click("#search")
    browser.write("n4321")
    browser.press("Tab", "Tab")
    assert browser.texts("#node h2") == ["n4321"]


def test_a_narrow_dark_screen_needs_no_sideways_scrolling(browser, show):
    show(busy_example(), width=380, scheme="dark")
    assert browser.value("document.documentElement.scrollWidth") <= 380
