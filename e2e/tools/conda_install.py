"""Install conda-forge packages into a folder, without conda: conda_install.py FOLDER SPEC..."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=sys.stderr.isatty())


asyncio.run(main(sys.argv[1], sys.argv[2:]))
# rattler's background threads can crash the interpreter while it shuts down. A failed install has
# already raised by now.
os._exit(0)
