"""Adds an option, and ends the run with the line that CI counts."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--archive", help="check this C++ archive, and build none")


def pytest_unconfigure(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if isinstance(reporter, pytest.TerminalReporter):
        passed, failed, broken = (
            len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error")
        )
        reporter.write_line(f"{passed} passed, {failed + broken} failed")
