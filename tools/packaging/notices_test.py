import json

import pytest

from tools.packaging import notices
from tools.packaging.workspace import PackagingError


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def toolchain(tmp_path):
    prefix = tmp_path / "toolchain"
    for name, files in {
        "cached": ["lib/libcached.so"],
        "installed": ["lib/libinstalled.so", "share/licenses/installed/EXCEPTION"],
        "headers": ["include/headers.h"],
        "unused": ["lib/libunused.so"],
    }.items():
        package = {"name": name, "version": "1.2", "build": "h0", "license": "MIT", "files": files}
        package["extracted_package_dir"] = str(tmp_path / "cache" / name)
        put(prefix / f"conda-meta/{name}.json", json.dumps(package))
        if name != "installed":
            put(tmp_path / "cache" / name / "info/licenses/sub/LICENSE", name)
    put(prefix / "share/licenses/installed/EXCEPTION", "installed")
    return prefix


def test_copies_the_licences_of_what_is_shipped(toolchain, tmp_path):
    folder = tmp_path / "out"
    libraries = [toolchain / "lib/libcached.so", toolchain / "lib/libinstalled.so"]
    notices.write(folder, toolchain, libraries, compiled_in=["headers"])
    texts = {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}
    assert texts.pop(notices.INDEX).endswith(
        "".join(f"{name} 1.2 (build h0): MIT\n" for name in ("cached", "headers", "installed"))
    )
    assert texts == {
        "cached/sub/LICENSE": "cached",
        "headers/sub/LICENSE": "headers",
        "installed/EXCEPTION": "installed",
    }


def test_says_when_a_text_is_missing(toolchain, tmp_path, capsys):
    (tmp_path / "cache/headers/info/licenses/sub/LICENSE").unlink()
    notices.write(tmp_path / "out", toolchain, [], compiled_in=["headers"])
    assert "MIT (its text is missing)" in (tmp_path / "out" / notices.INDEX).read_text()
    assert "warning: the licence of headers" in capsys.readouterr().err


def test_refuses_a_library_of_no_package(toolchain, tmp_path):
    with pytest.raises(PackagingError, match=r"no package owns .*libstray"):
        notices.write(tmp_path / "out", toolchain, [toolchain / "lib/libstray.so"], compiled_in=[])
