"""tools/clusters/check installs what these tests need, and runs them."""

import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tools.clusters.acceptance.perceptron")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--package", type=Path, help="default: Bazel's //python:package")


@pytest.fixture(scope="session")
def package(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy of the Python package, without Bazel's links, which some hosts could not follow."""
    built = pytestconfig.getoption("package") or pytestconfig.rootpath / "bazel-bin/python/package"
    copy = tmp_path_factory.mktemp("package")
    shutil.copytree(built, copy, dirs_exist_ok=True)
    return copy


@pytest.fixture(scope="session")
def weft(package: Path) -> Path:
    return package / "tensorweft/weft"
