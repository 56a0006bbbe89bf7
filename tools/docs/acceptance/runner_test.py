"""The runner itself: it passes a page that is right, and fails each kind that is wrong."""

import pytest

from tools.docs import cpp, sandbox
from tools.docs.pages import Page, PageError
from tools.docs.transcript import Exchange


def fence(language, *lines):
    return "\n".join([f"```{language}", *lines, "```", ""])


@pytest.fixture
def follow(template, package, tmp_path):
    return lambda *parts: sandbox.run_page(
        Page("page.md", "".join(parts)), template, package, tmp_path
    )


def test_blocks_continue_each_other(follow):
    failure = follow(
        fence("sh", "mkdir inner", "cd inner", "export COLOUR=red", "sleep 1000 &"),
        "<!-- save as note.txt -->\n",
        fence("text", "a: 1"),
        "<!-- hidden\n" + fence("python", "import os", "seen = os.environ['COLOUR']") + "-->\n",
        fence("python", "assert (seen, os.listdir()) == ('red', ['note.txt'])"),
        "<!-- not run: it would fail -->\n",
        fence("sh", "false"),
        "<!-- output varies: by the second -->\n",
        fence("console", "$ date", "never"),
        fence("console", "$ cat \\", "  note.txt", "a: 1", "$ weft fly", "error: ...", "$ kill $!"),
    )
    assert failure is None


def test_a_page_has_only_its_own_network(follow):
    code = "import socket", "assert socket.gethostbyname('node1') == '192.0.2.2'"
    routes = fence("console", "$ ip route")
    assert follow(routes, fence("python", *code)) is None


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (fence("sh", "false", "true"), "page.md:2: this failed"),
        (fence("sh", "false | cat"), "page.md:2: this failed"),
        (fence("sh", "weft worker --listen nonsense &", "wait"), "page.md:2: a job failed"),
        (fence("console", "$ true", "$ echo 1", "2"), "page.md:3: the page shows"),
        (fence("console", "$ echo error: no", "error: no"), "page.md:2: this should have failed"),
        (fence("python", "x = 1", "x.y"), '"page.md", line 3'),
        ("<!-- not run -->\n" + fence("sh", "false"), "page.md:3: this failed"),
        ("<!-- hidden\n" + fence("sh", "false") + "-->\n", "page.md:3: this failed"),
    ],
)
def test_a_wrong_page_fails(follow, text, complaint):
    assert complaint in follow(text)


@pytest.mark.parametrize("text", [fence("", "ls"), fence("bash", "ls"), "    ls\n"])
def test_no_block_is_skipped_by_accident(text):
    with pytest.raises(PageError, match=r"page\.md:1"):
        Page("page.md", text).blocks()


@pytest.mark.parametrize(
    ("shown", "output", "same"),
    [
        ("a   b", " a b\n\n", True),
        ("a", "a\nb", False),
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a ... d", "a b c d", True),
        ("a ... d", "a\nb\nd", False),
        ("took 1.5 s.", "took 2e-05 s.", True),
        ("7 nodes", "8 nodes", False),
        ("at 192.0.2.1", "at 192.0.2.2", False),
        ("[1,2]", "1", False),
    ],
)
def test_comparing_output(shown, output, same):
    assert Exchange(1, "", shown.split("\n")).matches(output) == same


def test_wrong_cpp_is_reported_at_its_line():
    page = Page("page.md", fence("cpp", "#include <cstddef>", "std::size_t n = missing;"))
    (source,) = cpp.sources(page.blocks())
    assert "page.md:3:" in cpp.compile_errors(source)
