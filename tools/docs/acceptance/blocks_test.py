"""Every block of code in the docs runs, compiles, or is what its marker says."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.docs import cpp, sandbox
from tools.docs.pages import ROOT, Page, PageError, Use, page_names
from tools.docs.transcript import shell_code

each_page = pytest.mark.parametrize("name", page_names())


def has_something_to_run(name):
    try:
        return any(block.runs and block.language != "cpp" for block in Page.read(name).blocks())
    except PageError:
        return True  # The test reports it.


@pytest.mark.parametrize("name", list(filter(has_something_to_run, page_names())))
def test_a_reader_can_follow(name, template, package, tmp_path):
    if failure := sandbox.run_page(Page.read(name), template, package, tmp_path):
        pytest.fail(failure, pytrace=False)


def test_cpp_compiles():
    sources = list(cpp.sources(b for name in page_names() for b in Page.read(name).blocks()))
    assert sources
    with ThreadPoolExecutor(2) as pool:
        errors = [error for error in pool.map(cpp.compile_errors, sources) if error]
    if errors:
        pytest.fail("\n".join(errors), pytrace=False)


@each_page
def test_markers_are_true(name):
    stages = re.search(r"all_stages=\((.*?)\)", (ROOT / ".ci/run").read_text(), re.DOTALL)[1]
    blocks = Page.read(name).blocks()
    for index, block in enumerate(blocks):
        if block.use is Use.SKIP and block.argument:
            assert block.argument in stages.split(), f"{block.place}: CI has no such stage"
        elif block.use is Use.SAVE:
            users = [later for later in blocks[index + 1 :] if block.argument in later.code]
            assert any(user.runs for user in users), f"{block.place}: nothing runs the file"
        elif block.use is Use.QUOTE:
            source = map(str.strip, (ROOT / block.argument).read_text().splitlines())
            for line in filter(None, map(str.strip, block.code.splitlines())):
                assert line in source, f"{block.place}: {block.argument} has no such line here"


@each_page
def test_what_is_not_run_looks_right(name, flags):
    for block in Page.read(name).blocks():
        if block.use is Use.SKIP and block.language == "python":
            compile(block.code, block.place, "exec")
        if block.use is not Use.SKIP or block.language not in ("sh", "console"):
            continue
        code = shell_code(block).replace("\\\n", " ")
        assert subprocess.run(["bash", "-nc", code], check=False).returncode == 0, block.place
        for command, rest in re.findall(r"\bweft (?:-- )?([a-z]+)([^\n#|&;]*)", code):
            assert command in flags, block.place
            used = set(re.findall(r" (--?[a-z][\w-]*)", rest.partition(" -- ")[0]))
            assert used <= flags[command], block.place
        for script in re.findall(r"(?<![\w/])(?:tools|examples)/[\w/.-]+", code):
            assert (ROOT / script).exists(), block.place
        for folder, target in re.findall(r"(?<= //)([\w/]+\w)(?::(\w+))?(?=\s)", code):
            rules = (ROOT / folder / "BUILD").read_text()
            assert f'name = "{target or folder.rpartition("/")[2]}"' in rules, block.place
