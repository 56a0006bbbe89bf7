import email
import subprocess
import sys
import tarfile

import pytest

from tools.packaging import backend, workspace
from tools.packaging.workspace import PackagingError


def test_describes_the_package_without_building_it(tmp_path):
    folder = tmp_path / backend.prepare_metadata_for_build_wheel(str(tmp_path))
    metadata = email.message_from_bytes((folder / "METADATA").read_bytes())
    assert folder.name == f"{metadata['Name']}-{metadata['Version']}.dist-info"
    assert metadata["Requires-Python"] == ">=3.11"
    assert metadata["Requires-Dist"].startswith("numpy")


def test_an_sdist_holds_the_sources_and_can_make_itself_again(tmp_path):
    name = backend.build_sdist(str(tmp_path))
    stem = name.removesuffix(".tar.gz")
    with tarfile.open(tmp_path / name) as archive:
        names = archive.getnames()
        assert archive.getmember(f"{stem}/tools/bazel").mode & 0o100
        archive.extractall(tmp_path, filter="data")
    assert {f"{stem}/{file}" for file in ("PKG-INFO", "WORKSPACE", ".bazelrc")} <= set(names)
    assert not any(name.startswith((f"{stem}/bazel-", f"{stem}/.git/")) for name in names)

    program = "from tools.packaging import backend; backend.build_sdist('.')"
    subprocess.run([sys.executable, "-E", "-c", program], cwd=tmp_path / stem, check=True)
    with tarfile.open(tmp_path / stem / name) as archive:
        assert archive.getnames() == names


def test_a_failed_command_is_named():
    with pytest.raises(PackagingError, match="`sh -c 'exit 3'` failed with exit status 3"):
        workspace.run("sh", "-c", "exit 3")
