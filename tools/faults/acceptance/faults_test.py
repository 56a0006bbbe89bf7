"""Each kind of fault once, on the built package, with no limit on time but against hangs.

tools/bazel build //python:package
PYTHONPATH=bazel-bin/python/package tools/toolchain/run reference pytest tools/faults/acceptance
"""

import subprocess
from pathlib import Path

import tensorweft
from tools.faults.faults import Kind

TOOLS = Path(__file__).parents[1]


def test_each_kind_of_fault_ends_well():
    package = Path(tensorweft.__file__).parents[1]
    flags = ["--faults", str(len(Kind)), "--allow-late", "--verbose", "--package", package]
    table = subprocess.check_output([TOOLS / "inject", *flags], text=True, timeout=600)
    for kind in Kind:
        assert f"| {kind.value} | 1 | 0 |" in table
