"""Compiles the docs' C++ against the checkout's headers."""

import subprocess
from collections.abc import Iterable, Iterator

from tools.docs.pages import ROOT, Block, Use

# What a fragment may take for granted.
_CONTEXT = """
#include "core/tensorweft.h"

extern weft::Model model;
extern weft::Cluster cluster;
extern weft::Session session;
extern weft::Feeds feeds;
extern weft::Tensor x, images, labels, initial, dy;
"""


def sources(blocks: Iterable[Block]) -> Iterator[str]:
    """Each block with an #include, and then one source with a function for each of the others."""
    functions = []
    code = ""
    for block in blocks:
        if block.language != "cpp" or block.use in (Use.SKIP, Use.QUOTE):
            continue
        code += f'#line {block.line} "{block.page}"\n{block.code}'
        if block.hidden:
            continue
        if "#include" in code:
            yield code
        else:
            functions.append(f"[] () -> absl::Status {{\n{code}return absl::OkStatus();\n}}();\n")
        code = ""
    if functions:
        yield f"{_CONTEXT}void Fragments() {{\n(void){'(void)'.join(functions)}}}\n"


def compile_errors(source: str) -> str | None:
    """Only the syntax and the types are checked, which takes a fraction of a build's time."""
    compiler = "x86_64-conda-linux-gnu-g++ -std=c++20 -DNDEBUG -Werror -fsyntax-only -I. -xc++ -"
    command = [str(ROOT / "tools/toolchain/run"), "build", *compiler.split()]
    result = subprocess.run(
        command, cwd=ROOT, input=source, capture_output=True, text=True, check=False
    )
    return result.stderr if result.returncode != 0 else None
