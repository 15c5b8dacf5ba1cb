"""The command about the disk cache."""

from argparse import Namespace

from topi.util import disk


def command(args: Namespace) -> None:
    """Show what the disk cache holds, or clear it."""
    if args.clear:
        disk.clear(None if args.clear == "all" else args.clear)
    print(disk.folder() or "The cache is off, as OPDEF_CACHE_DIR is empty.")
    for kind, (entries, nbytes) in disk.usage().items():
        megabytes = f"{nbytes / 2**20:.1f} of {disk.KIND_BYTES >> 20} MiB"
        print(f"{kind:<10}{entries:>7} entries  {megabytes:>17}")
