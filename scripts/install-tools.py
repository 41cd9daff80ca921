#!/usr/bin/env python3
"""Install pinned conda-forge packages into a prefix, unless it already has exactly those.

Uses micromamba or conda if one is on PATH, and otherwise py-rattler in a venv beside the prefix.
"""

from __future__ import annotations

import argparse
import asyncio
import fcntl
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

CHANNEL = "conda-forge"
RATTLER = "py-rattler==0.30.0"
STAMP = "installed.txt"


def run(*command: str | Path) -> None:
    """Run an installer, keeping stdout for the program that needs the tools."""
    words = [str(word) for word in command]
    if subprocess.run(words, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"install-tools: failed: {shlex.join(words)}")


def ensure(folder: Path, pins: list[str], install: Callable[[], None]) -> None:
    """Build `folder` anew unless a finished install of `pins` is there."""
    # Prefixes and venvs hold their own path, so a moved one is stale too.
    wanted = "\n".join([str(folder), *sorted(pins), ""])
    stamp = folder / STAMP
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    print(f"Installing {' '.join(pins)} into {folder}", file=sys.stderr, flush=True)
    # The stamp goes first and comes back last, so an interrupted install never looks finished.
    stamp.unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)
    install()
    stamp.write_text(wanted)


def make_rattler_venv(venv: Path) -> None:
    """Make a venv that holds py-rattler."""
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", "--only-binary=:all:", RATTLER)


async def install_by_rattler(prefix: Path, pins: list[str]) -> None:
    """Solve and install. Runs only inside the venv."""
    import rattler

    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], pins, virtual_packages=virtual_packages)
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def install_packages(prefix: Path, pins: list[str]) -> None:
    """Install with whichever installer this machine has."""
    if conda := shutil.which("micromamba") or shutil.which("conda"):
        channel = ["--override-channels", "--channel", CHANNEL]
        run(conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *pins)
        return
    venv = prefix.parent / "rattler-venv"
    ensure(venv, [RATTLER], lambda: make_rattler_venv(venv))
    run(venv / "bin/python", __file__, "--in-venv", prefix.name, *pins)


def main() -> None:
    """Install what the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    prefixes = ["kube", "older-kube", "coredns", "test", "lint", "golang", "zig"]
    parser.add_argument("name", choices=prefixes, help="the prefix, under .tools/")
    parser.add_argument("pins", nargs="+", metavar="PACKAGE=VERSION")
    parser.add_argument("--in-venv", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    tools = (Path(__file__).resolve().parent.parent / ".tools").resolve()
    prefix = tools / args.name

    if args.in_venv:
        asyncio.run(install_by_rattler(prefix, args.pins))
        return
    tools.mkdir(exist_ok=True)
    # One lock for all prefixes: under `make -j` they share the venv and the package cache.
    with (tools / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ensure(prefix, args.pins, lambda: install_packages(prefix, args.pins))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
