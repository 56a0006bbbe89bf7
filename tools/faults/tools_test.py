"""The tools' own judgement. acceptance/ runs them on the product."""

import collections
import itertools

import pytest

from tools.faults import command, faults, inject, soak
from tools.faults.faults import Kind, Outcome
from tools.faults.process import Usage
from tools.faults.rig import RIGS


def first(count, seed=0):
    return list(itertools.islice(faults.plan(seed), count))


@pytest.mark.parametrize("seed", range(4))
def test_a_full_run_meets_every_case(seed):
    cases = itertools.product(Kind, RIGS, faults.TRANSPORTS)
    met = collections.Counter((f.kind, f.work, f.transport) for f in first(200, seed))
    assert set(met) == {case for case in cases if case[0].applies_to(case[2])}


def test_one_round_has_every_kind_work_and_transport():
    one = first(len(Kind))
    assert [fault.kind for fault in one] == list(Kind)
    assert {fault.work for fault in one} == set(RIGS)
    assert {fault.transport for fault in one} == set(faults.TRANSPORTS)


def test_the_seed_decides_the_faults():
    assert first(20, 1) == first(20, 1) != first(20, 2)


def test_the_table_shows_failures_and_missed_promises():
    kills = [fault for fault in first(28) if fault.kind is Kind.KILL]
    outcomes = [Outcome(0.01, ["lost"]), Outcome(0.03, []), Outcome(1.5, []), None]
    table = inject.table(dict(zip(kills, outcomes, strict=True)))
    assert table.endswith("| SIGKILL | 4 | 1 | 1 | 30 ms | 1.5 s | 1 s: **missed** |")


@pytest.mark.parametrize(
    ("usage", "is_flat"),
    [
        (lambda step: Usage(min(step, 15_000) * 1000, 9, 9), True),
        (lambda step: Usage(0, 9, 30 if step == 99_000 else 9), True),
        (lambda step: Usage(step * 32, 9, 9), False),
        (lambda step: Usage(0, step // 50_000, 9), False),
        (lambda step: Usage(0, 9, step // 50_000), False),
    ],
)
def test_the_soak_forgives_warming_up_and_a_blip_but_no_slow_leak(usage, is_flat):
    samples = [usage(step) for step in range(0, 100_000, 1000)]
    assert soak.is_flat(*soak.trend(samples)) == is_flat


@pytest.mark.parametrize("name", ["faults", "soak"])
def test_the_manual_has_a_block_for_each_tool(name):
    assert f"<!-- {name} -->\n" in command.PAGE.read_text("utf-8")
