"""Reads the docs as GitHub does. docs/building.md describes the markers on blocks."""

import dataclasses
import enum
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[2]
_CODE_LANGUAGES = "sh", "console", "python", "cpp"
_PARSER = MarkdownIt("commonmark").enable("table")


class PageError(Exception):
    """The message starts with the page and the line."""


class Use(enum.Enum):
    """What is done with a block. A value is the pattern of the marker that asks for it."""

    RUN = None
    RUN_UNCOMPARED = r"output varies: .+"
    SAVE = r"save as (\S+)"
    QUOTE = r"quoted from (\S+)"
    SKIP = r"not run(?: \((\S+)\))?: .+"


@dataclasses.dataclass(frozen=True)
class Block:
    page: str
    line: int  # Of its first line of code, from 1.
    language: str
    code: str
    use: Use
    argument: str  # The marker's file, or stage of CI.
    hidden: bool

    @property
    def place(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def runs(self) -> bool:
        return self.use in (Use.RUN, Use.RUN_UNCOMPARED)


class Page:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._tokens: list[Token] = _PARSER.parse(text)

    @classmethod
    def read(cls, name: str) -> "Page":
        return cls(name, (ROOT / name).read_text("utf-8"))

    def blocks(self) -> list[Block]:
        """In order, but for those of plain text that have no marker."""
        return list(_blocks(self.name, self._tokens, offset=0, hidden=False))

    def links(self) -> list[str]:
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline())
        return [str(target) for target in targets if target]

    def spans(self) -> list[str]:
        """What stands between backticks."""
        return [token.content for token in self._inline() if token.type == "code_inline"]

    def row_keys(self) -> list[str]:
        """The spans in the first column of every table."""
        return [
            token.content
            for row, cell in zip(self._tokens, self._tokens[2:], strict=False)
            if row.type == "tr_open"
            for token in cell.children or []
            if token.type == "code_inline"
        ]

    def anchors(self) -> set[str]:
        counts = Counter(
            re.sub(r"[^\w\- ]", "", "".join(part.content for part in title.children or []))
            .lower()
            .replace(" ", "-")
            for heading, title in zip(self._tokens, self._tokens[1:], strict=False)
            if heading.type == "heading_open"
        )
        return {f"{name}-{n}" if n else name for name in counts for n in range(counts[name])}

    def _inline(self) -> Iterator[Token]:
        return (child for token in self._tokens for child in token.children or [])


def _blocks(page: str, tokens: list[Token], offset: int, hidden: bool) -> Iterator[Block]:
    for index, token in enumerate(tokens):
        line = offset + (token.map[0] if token.map else 0) + 1
        if token.type == "html_block" and token.content.startswith("<!-- hidden\n"):
            inside = token.content.split("\n", 1)[1].rsplit("-->", 1)[0]
            yield from _blocks(page, _PARSER.parse(inside), offset=line, hidden=True)
        elif token.type in ("fence", "code_block"):
            if not token.info:
                raise PageError(f"{page}:{line}: give this block a language, or `text`")
            use, argument = _marker(tokens[index - 1]) if index else (Use.RUN, "")
            block = Block(page, line + 1, token.info, token.content, use, argument, hidden)
            if block.language in _CODE_LANGUAGES or not block.runs:
                yield block
            elif block.language != "text":
                raise PageError(f"{page}:{line}: {token.info} cannot be run, so it needs a marker")


def _marker(token: Token) -> tuple[Use, str]:
    text = " ".join(token.content.split()) if token.type == "html_block" else ""
    for use in Use:
        if use.value and (match := re.fullmatch(f"<!-- {use.value} -->", text)):
            return use, "".join(match.groups(""))
    return Use.RUN, ""


def checkout_files() -> list[str]:
    """What a commit of everything would hold."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return sorted(name for name in names if (ROOT / name).is_file())


def page_names() -> list[str]:
    return [name for name in checkout_files() if name.endswith(".md")]
