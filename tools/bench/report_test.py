import pytest

from tools.bench import report
from tools.bench.launch import ROOT, Side
from tools.bench.suites import SUITES, Line, Suite

OURS, PEER = Side("Tensorweft", "peers", ("a",)), Side("Pigeon", "peers", ("b",))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(7.04e-7, "704 ns"), (9.9996e-7, "1 µs"), (0.012345, "12.3 ms"), (1234.5, "1,230 s")],
)
def test_a_duration_has_three_digits(seconds, text):
    assert report.duration(seconds) == text


@pytest.mark.parametrize(("target", "verdict"), [(0.5, "| 0.5 |"), (0.49, "| 0.49: **missed** |")])
def test_the_ratio_is_the_median_of_the_rounds_own(target, verdict):
    results = {OURS: [{"x": 1}, {"x": 2}, {"x": 9}], PEER: [{"x": 2}, {"x": 8}, {"x": 3}]}
    table = report.tables(Suite([Line("work", "x", OURS, PEER, target)]), results)
    assert f"| work, x | 2 s | Pigeon | 3 s | 0.50 (0.25 to 3.00) {verdict}" in table


def test_only_the_named_block_is_replaced():
    page = "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->\n"
    assert report.replace_block(page, "one", r"n\1w") == page.replace("old", r"n\1w")
    with pytest.raises(ValueError, match="three"):
        report.replace_block(page, "three", "")


@pytest.mark.parametrize("name", SUITES)
def test_the_manual_has_a_block_for_each_suite(name):
    assert f"<!-- {name} -->\n" in (ROOT / "docs/performance.md").read_text("utf-8")
