from pathlib import Path

import pytest

from tools.packaging import archive
from tools.packaging.workspace import ROOT, PackagingError


def test_ships_what_the_public_header_includes_and_nothing_else():
    headers = archive.with_includes([Path("core/tensorweft.h")], ROOT)
    assert Path("core/tensor/storage.h") in headers
    assert Path("core/comm/host.h") not in headers


def test_refuses_a_header_that_needs_another_library(tmp_path):
    (tmp_path / "a.h").write_text('#include <map>\n#include "absl/time/time.h"\n#include "b.h"\n')
    (tmp_path / "b.h").write_text('#include "a.h"\n#include "onnx/onnx_pb.h"\n')
    with pytest.raises(PackagingError, match=r"b.h is public, but includes onnx/onnx_pb.h"):
        archive.with_includes([Path("a.h")], tmp_path)
