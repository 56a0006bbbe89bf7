"""A console block: commands after `$ `, each followed by what it prints."""

import dataclasses
import re

from tools.docs.pages import Block, PageError

# Times and the last digits of floats differ between machines. An address has more than one point.
_DECIMAL = r"(?<![\w.])-?\d+\.\d+(?:e[-+]?\d+)?(?!\.?\d)"
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


@dataclasses.dataclass
class Exchange:
    line: int
    command: str
    shown: list[str]

    @property
    def fails(self) -> bool:
        return any(line.startswith("error:") for line in self.shown)

    def matches(self, output: str) -> bool:
        pattern = "".join(_pattern(line) for line in _tidy(self.shown))
        text = "".join(f"{line}\n" for line in _tidy(output.splitlines()))
        return re.fullmatch(pattern, text) is not None


def exchanges(block: Block) -> list[Exchange]:
    found: list[Exchange] = []
    for number, line in enumerate(block.code.splitlines(), block.line):
        if found and found[-1].command.endswith("\\"):
            found[-1].command += f"\n{line}"
        elif line.startswith("$ "):
            found.append(Exchange(number, line.removeprefix("$ "), []))
        elif found:
            found[-1].shown.append(line)
        else:
            raise PageError(f"{block.place}: a console block starts with `$ `")
    return found


def shell_code(block: Block) -> str:
    """The commands of an sh or console block."""
    if block.language == "sh":
        return block.code
    return "\n".join(exchange.command for exchange in exchanges(block))


def _tidy(lines: list[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines if line.strip()]


def _pattern(line: str) -> str:
    if line == "...":
        return r"(?:.*\n)*?"
    parts = (_NUMBER.join(map(re.escape, re.split(_DECIMAL, part))) for part in line.split("..."))
    return ".*".join(parts) + r"\n"
