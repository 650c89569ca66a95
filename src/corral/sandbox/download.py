"""Installs conda-forge packages: `python -m corral.sandbox.download PREFIX DOWNLOADS SPEC...`."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler


async def download(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    status = 0
    try:
        asyncio.run(download(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # py-rattler's errors share no narrower base.
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        status = 1
    # py-rattler's threads are still running, and must not meet a half-finalised interpreter.
    os._exit(status)


if __name__ == "__main__":
    main()
