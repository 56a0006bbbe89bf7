"""Runs a page in a copy of the checkout, with a network of its own that leads nowhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tools.docs.pages import ROOT, Page, checkout_files

_DEADLINE_SECONDS = 600

# The namespaces end with their first process, and take every job of the page with them.
_UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
# A subnet on the loopback device is local as a whole. bash stays, to reap the orphans.
_ENTER = """
    ip link set lo up
    ip address add 192.0.2.1/24 dev lo
    mount --bind "$HOME/hosts" /etc/hosts
    python -m tools.docs.follow "$1"
    exit
"""
_HOSTS = "127.0.0.1 localhost {own}\n" + "".join(f"192.0.2.{n + 1} node{n}\n" for n in range(4))


def make_template(folder: Path) -> None:
    """Fills `folder` with the checkout, and with the files that stand for a reader's own."""
    for name in checkout_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    digits = ROOT / "examples/digits"
    shutil.copy(digits / "model.onnx", folder)
    np.savez(folder / "inputs.npz", images=np.load(digits / "images.npy"))
    (folder / "token").write_text(os.urandom(32).hex())
    subprocess.run([sys.executable, digits / "prepare.py", folder], check=True)


def run_page(page: Page, template: Path, package: Path, home: Path) -> str | None:
    """Returns what went wrong, if anything did. `home` is an empty folder."""
    checkout = home / "tensorweft"
    shutil.copytree(template, checkout)
    (checkout / page.name).write_text(page.text)
    (home / "hosts").write_text(_HOSTS.format(own=os.uname().nodename))
    (home / "bin").mkdir()
    (home / "bin/weft").symlink_to(package / "tensorweft/weft")
    environment = {
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PATH": f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin:/sbin",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": str(package),
        "TMPDIR": str(home),
    }
    try:
        result = subprocess.run(
            [*_UNSHARE, "bash", "-ec", _ENTER, "bash", page.name],
            cwd=checkout,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_DEADLINE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        return f"{(error.output or b'').decode()}still running after {_DEADLINE_SECONDS} s"
    return result.stdout.decode() if result.returncode != 0 else None
