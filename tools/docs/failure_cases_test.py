"""docs/failure-cases.md names only tests that exist, and one or more in each row."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEFINITION = re.compile(
    r"^(?:TYPED_)?TEST(?:_[FP])?\(\s*\w+,\s*(\w+)\)|WEFT_CASE\((\w+)|^def (test_\w+)", re.MULTILINE
)


def defined_tests():
    sources = (
        path
        for folder in ["core", "plugins", "python", "tools"]
        for pattern in ["*_test.cc", "*_cases.cc", "*_suite.h", "*_test.py"]
        for path in (ROOT / folder).rglob(pattern)
    )
    return {"".join(found) for path in sources for found in DEFINITION.findall(path.read_text())}


def test_every_row_names_tests_that_exist():
    lines = (ROOT / "docs/failure-cases.md").read_text().splitlines()
    rows = [line.split(" | ") for line in lines if line.startswith("| ")]
    named = {
        scenario: set(re.findall(r"`(\w+)`", tests))
        for scenario, _, tests, _ in rows
        if tests != "Tests"
    }
    assert named
    assert [scenario for scenario, tests in named.items() if not tests] == []
    assert set().union(*named.values()) - defined_tests() == set()
