"""Writing several files, whole or not at all."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from topi.errors import ArgumentError

Writer = Callable[[BinaryIO], object]


def write(writers: Mapping[str, Writer]) -> None:
    """Write each file under a temporary name, and rename them all once every one is complete."""
    with ExitStack() as cleanup:
        moves = []
        for given, writer in writers.items():
            path = Path(given).resolve()
            if path.exists() and not path.is_file():
                raise ArgumentError(f"{given}: expected a regular file to write to")
            draft = path.with_name(f".opdef-{os.urandom(8).hex()}")
            try:
                with draft.open("xb") as file:
                    cleanup.callback(draft.unlink, missing_ok=True)
                    writer(file)
                    file.flush()
                    os.fsync(file.fileno())
                    if path.exists():
                        shutil.copymode(path, draft)
            except OSError as error:
                raise ArgumentError(f"cannot write {given}: {error.strerror or error}") from None
            moves.append((draft, path))
        for draft, path in moves:
            draft.replace(path)
