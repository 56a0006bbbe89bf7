"""The docs have every flag, setting and variable that the code has, and no others."""

import re
import subprocess
from pathlib import PurePath

import pytest

from tools.docs.pages import ROOT, Page, checkout_files, page_names

SOURCES = {
    name: (ROOT / name).read_text()
    for name in checkout_files()
    if PurePath(name).suffix in ("", ".bzl", ".cc", ".h", ".py", ".sh")
    and not re.search(r"^tools/docs/|/findings/|BUILD$", name)
}
TESTS = r"_test\.|(^|/)(tests?|testdata|double|acceptance|fuzz)[/_]"
SHIPPED = {name: text for name, text in SOURCES.items() if not re.search(TESTS, name)}
PRODUCT = {
    name: re.sub(r"(?m)^\s*//.*", "", text)
    for name, text in SHIPPED.items()
    if re.match(r"(core|plugins|python|tools/weft)/.*\.(cc|h|py)$", name)
}
KEYS = Page.read("docs/settings.md").row_keys()
DOCUMENTED_SETTINGS = {key for key in KEYS if re.fullmatch(r"[a-z]+\.\w+", key)}
DOCUMENTED_VARIABLES = {key for key in KEYS if re.fullmatch(r"[A-Z]\w+", key)}


def settings_in_code():
    """A plugin gives a name to Environment::Setting, or to a function that passes it on."""
    found = set()
    for name, text in PRODUCT.items():
        if not name.startswith("plugins/"):
            continue
        askers = ["Setting"]
        for call in re.finditer(r"\.Setting\(\w", text):
            definitions = r"auto (\w+) = \[|^\w\S* (\w+)\("
            askers.append("".join(re.findall(definitions, text[: call.start()], re.MULTILINE)[-1]))
        names = re.findall(rf'\b(?:{"|".join(askers)})\((?:\w+, )?"(\w+)"', text)
        found |= {f"{name.split('/')[1]}.{setting}" for setting in names}
    return found


def variable_of(setting):
    return "WEFT_" + setting.upper().replace(".", "_")


def variables_in_code():
    found = set()
    for name, text in SHIPPED.items():
        ours = r'"(WEFT_\w+)"|\$\{?(WEFT_\w+)'
        found |= {"".join(match) for match in re.findall(ours, PRODUCT.get(name, text))}
    for name, text in PRODUCT.items():
        if re.search(r"getenv\(|setenv\(|os\.environ", text) or "/launcher/" in name:
            likely = r'"([A-Z]+_\w+)"|(?:env|Get|Has|get)\("([A-Z]+)"'
            found |= {"".join(match) for match in re.findall(likely, text)}
    return found


def test_settings():
    assert settings_in_code() == DOCUMENTED_SETTINGS


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_settings_as_a_transport_lists_them(transport, package):
    command = [package / "tensorweft/weft", "worker", "--setting", f"{transport}.unknown=1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    listed = set(result.stderr.partition("; it has ")[2].strip().split(", "))
    assert listed == {key for key in DOCUMENTED_SETTINGS if key.startswith(f"{transport}.")}


def test_every_variable_is_documented():
    of_settings = set(map(variable_of, DOCUMENTED_SETTINGS))
    assert variables_in_code() - DOCUMENTED_VARIABLES - of_settings == set()


def test_every_variable_in_the_docs_exists():
    words = set(re.findall(r"[A-Z]\w+", "\n".join(SOURCES.values())))
    words |= set(map(variable_of, DOCUMENTED_SETTINGS))
    assert DOCUMENTED_VARIABLES - words == set()
    for name in page_names():
        named = set(re.findall(r"\bWEFT_\w+[A-Z]\b", Page.read(name).text))
        assert {word for word in named - words if not word.endswith("_NAME")} == set(), name


def test_flags(flags):
    """A flag is in its command's section or synopsis, or in a section that commands share."""
    synopsis, *sections = re.split(r"(?m)^## ", Page.read("docs/command.md").text)
    own = {match[1]: text for text in sections if (match := re.match(r"`weft (\w+)`", text))}
    shared = "".join(text for text in sections if text not in own.values())
    assert own.keys() == flags.keys()

    def named(text):
        return set(re.findall(r"(?<![\w#-])(--[a-z][a-z-]*|-n\b)", text))

    for command, real in flags.items():
        usage = "".join(re.findall(rf"(?m)^weft {command}\b.*(?:\n +.*)*", synopsis))
        assert real - named(usage + own[command] + shared) == set(), f"weft {command}"
        rows = " ".join(key for key in Page("", own[command]).row_keys() if key.startswith("-"))
        assert named(f"{usage} {rows}") - real == set(), f"weft {command}"
    everywhere = named(" ".join(Page("", shared).row_keys()))
    assert everywhere - set().union(*flags.values()) == set()


def test_troubleshooting_quotes_real_messages():
    text = re.sub(r'"\s+"', "", "\n".join(PRODUCT.values())).replace('\\"', '"')
    quotes = Page.read("docs/troubleshooting.md").row_keys()
    parts = [part.strip() for quote in quotes for part in quote.split("...")]
    assert parts
    assert [part for part in parts if part not in text] == []
