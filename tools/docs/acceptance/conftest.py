import re
import subprocess
from pathlib import Path

import pytest

from tools.docs import sandbox
from tools.docs.pages import ROOT


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--package",
        type=Path,
        default=ROOT / "bazel-bin/python/package",
        help="the folder that holds the built Python package",
    )


@pytest.fixture(scope="session")
def package(pytestconfig: pytest.Config) -> Path:
    folder: Path = pytestconfig.getoption("package")
    return folder.absolute()


@pytest.fixture(scope="session")
def template(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("template")
    sandbox.make_template(folder)
    return folder


@pytest.fixture(scope="session")
def flags(package: Path) -> dict[str, set[str]]:
    """Those of each of weft's commands, from its --help."""

    def listed(heading: str, *arguments: str) -> set[str]:
        text = subprocess.check_output([package / "tensorweft/weft", *arguments], text=True)
        section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
        return set(re.findall(r"^  (\S+)", section, re.MULTILINE))

    return {name: listed("Flags", name, "--help") for name in listed("Commands", "--help")}
