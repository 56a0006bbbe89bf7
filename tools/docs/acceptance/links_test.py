"""Links and paths lead somewhere. Links to other sites are not followed."""

import posixpath
import re
from urllib.parse import unquote, urlsplit

import pytest

from tools.docs.pages import ROOT, Page, checkout_files, page_names

# From git, since a clone lacks what is only on this disk.
PATHS = {
    "/".join(parts[:length])
    for parts in (name.split("/") for name in checkout_files())
    for length in range(1, len(parts) + 1)
}
each_page = pytest.mark.parametrize("name", page_names())


def broken_links(page):
    for link in page.links():
        parts = urlsplit(link)
        if parts.scheme:
            continue
        path = posixpath.join(posixpath.dirname(page.name), unquote(parts.path))
        target = posixpath.normpath(path) if parts.path else page.name
        if target not in PATHS or (
            parts.fragment and unquote(parts.fragment) not in Page.read(target).anchors()
        ):
            yield link


@each_page
def test_links(name):
    assert list(broken_links(Page.read(name))) == []


def test_broken_links_are_found():
    good = ["limits.md", "../core", "command.md#weft-run", "https://example.org/a.md"]
    bad = ["limit.md", "core", "command.md#run", "#nowhere"]
    text = " ".join(f"[text]({link})" for link in good + bad)
    assert list(broken_links(Page("docs/limits.md", text))) == bad


@each_page
def test_paths_in_backticks(name):
    pattern = r"(?:core|plugins|python|tools|examples|docs|deploy|third_party)/[a-z0-9_/.*-]+"
    paths = [span.split()[0] for span in Page.read(name).spans() if span.strip()]
    paths = [path for path in paths if re.fullmatch(pattern, path)]
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readme_lists_every_page():
    pages = {name for name in page_names() if name.startswith("docs/")} | {"CONTRIBUTING.md"}
    assert pages - set(Page.read("README.md").links()) == set()
