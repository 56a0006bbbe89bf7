"""Follows one page from top to bottom, as a reader with one shell and one Python would.

sandbox.py starts this, since a page may write any file and listen on any address.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.docs.pages import Block, Page, PageError, Use
from tools.docs.transcript import Exchange, exchanges


class Shell:
    """One bash for the whole page, so that its folder, variables and jobs last."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        self._bash = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def run(self, code: str, may_fail: bool = False) -> tuple[bool, Path]:
        """Says whether the code succeeded, and which file has its output and that of its jobs."""
        self._count += 1
        script, log = (self._folder / f"{self._count}.{ending}" for ending in ("sh", "log"))
        script.write_text(code)
        source = f"source {shlex.quote(str(script))} </dev/null &>{shlex.quote(str(log))}"
        # Before `&&`, bash ignores -e. Otherwise a failure ends it, and the answer is empty.
        request = f"{source} && echo ok || echo failed" if may_fail else f"{source}; echo ok"
        assert self._bash.stdin and self._bash.stdout
        self._bash.stdin.write(f"{request}\n".encode())
        self._bash.stdin.flush()
        return self._bash.stdout.readline() == b"ok\n", log

    def share_surroundings(self) -> None:
        """Gives this process the shell's folder and variables."""
        _, log = self.run("env -0")
        os.environ.clear()
        for entry in filter(None, log.read_text().split("\0")):
            name, _, value = entry.partition("=")
            os.environ[name] = value
        os.chdir(os.environ["PWD"])


class Reader:
    def __init__(self, folder: Path) -> None:
        self._shell = Shell(folder)
        self._python_names: dict[str, object] = {"__name__": "__main__"}
        self._logs: dict[str, Path] = {}

    def follow(self, block: Block) -> None:
        if block.use is Use.SAVE:
            self._shell.share_surroundings()
            Path(block.argument).parent.mkdir(parents=True, exist_ok=True)
            Path(block.argument).write_text(block.code)
        elif not block.runs:
            return
        elif block.language == "sh":
            self._succeed(block.place, block.code)
        elif block.language == "console":
            for exchange in exchanges(block):
                self._compare(block, exchange)
        elif block.language == "python":
            self._shell.share_surroundings()
            # The blank lines make a traceback give the page's line numbers.
            code = compile("\n" * (block.line - 1) + block.code, block.page, "exec")
            exec(code, self._python_names)

    def check_jobs(self) -> None:
        """Nobody waits for a job that `&` started, so only its output shows that it failed."""
        for place, log in self._logs.items():
            output = log.read_text()
            if any(line.startswith("error:") for line in output.splitlines()):
                raise PageError(f"{place}: a job failed:\n{output}")

    def _succeed(self, place: str, code: str) -> str:
        succeeded, log = self._shell.run(code)
        if not succeeded:
            raise PageError(f"{place}: this failed:\n{code}\n{log.read_text()}")
        self._logs[place] = log
        return log.read_text()

    def _compare(self, block: Block, exchange: Exchange) -> None:
        place = f"{block.page}:{exchange.line}"
        if exchange.fails:
            succeeded, log = self._shell.run(exchange.command, may_fail=True)
            if succeeded:
                raise PageError(f"{place}: this should have failed:\n{exchange.command}")
            output = log.read_text()
        else:
            output = self._succeed(place, exchange.command)
        # What a job prints may come at any time.
        compared = block.use is Use.RUN and not exchange.command.split("#")[0].strip().endswith("&")
        if compared and not exchange.matches(output):
            shown = "\n".join(exchange.shown)
            raise PageError(f"{place}: the page shows\n{shown}\n\nbut the output is\n{output}")


def main(name: str) -> None:
    reader = Reader(Path(tempfile.mkdtemp()))
    try:
        for block in Page(name, Path(name).read_text("utf-8")).blocks():
            print(block.place, flush=True)  # Shows where a page hangs.
            reader.follow(block)
        reader.check_jobs()
    except PageError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1])
