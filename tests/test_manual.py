"""The manual's links lead somewhere, and the README's example prints what it shows."""

import re
import shlex

import pytest

from tests.support.files import ROOT, run

PAGES = [ROOT / "README.md", ROOT / "certs" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readmes_example_prints_what_it_shows(monkeypatch):
    monkeypatch.chdir(ROOT)
    command, shown = re.search(r"/deskfit (check .*?)\n```\n\n```\n(.*?)```", PAGES[0].read_text(), re.DOTALL).groups()
    result = run(*shlex.split(command))
    assert result.status == 1
    assert all(line.removesuffix("...") in result.out for line in shown.splitlines())
