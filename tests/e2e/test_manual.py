"""The manual keeps up with the product."""

import re
import subprocess
import sys

import pytest

from harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_list_of_passes_is_the_registrys():
    listed = run("passes", "--json").stdout
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_pass_list.py"], input=listed, text=True)
    assert made == (ROOT / "docs/pass-list.md").read_text(), "./run generate writes it"
