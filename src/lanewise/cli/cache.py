"""`lanewise cache`."""

from __future__ import annotations

from typing import Annotated

import typer

from lanewise import cache as disk
from lanewise import options
from lanewise.errors import ArgumentError

_MIB = 2**20


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete its entries, and nothing else.")] = False,
) -> None:
    """Show the disk cache of machine code and tuning results, or clear it."""
    folder = options.cache_folder()
    if folder is None:
        print("Not in use: platformdirs found no cache folder, or is not installed. Set LANEWISE_CACHE_DIR.")
        return
    if clear:
        gone, left = disk.clear(folder)
        if left:
            raise ArgumentError(f"{left:,} entries in {folder} cannot be deleted.", "check the folder's permissions.")
        print(f"Deleted {gone:,} {'entry' if gone == 1 else 'entries'} from {folder}")
        return
    files = disk.files(folder)
    print(f"Folder   {folder}")
    print(f"Entries  {len(files):,}")
    print(f"Size     {sum(file.size for file in files) / _MIB:,.2f} of {options.cache_bytes() / _MIB:,.2f} MiB")
    if reason := disk.why_unused(folder):
        print(f"Not in use: {reason}.")
