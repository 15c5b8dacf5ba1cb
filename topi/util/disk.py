"""The disk cache: compiled kernels and small records, shared by all of a user's processes.

An entry is the file `v1/KIND/SHARD/DIGEST`, where DIGEST is the SHA-256 of its key. Its first line
is a checksum of the digest and the data, and the data follow. The cache never raises for the state
of the disk: what cannot be read or trusted is missing, and what cannot be written is dropped.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# Strings, bytes and numbers, in any nest of tuples: what has the same `repr` in every process.
Key = tuple[object, ...]

_LAYOUT = "v1"
_SHARDS = 64  # Each is bounded by itself, so that a write looks at few files.
_SHARD_BYTES = 4 << 20
_BLOCK_BYTES = 4096  # What the smallest file takes.
KIND_BYTES = _SHARDS * _SHARD_BYTES


def folder() -> Path | None:
    """OPDEF_CACHE_DIR, or else the user's cache folder. None if that variable is empty."""
    chosen = os.environ.get("OPDEF_CACHE_DIR")
    if chosen is None:
        import platformdirs

        return platformdirs.user_cache_path("opdef", appauthor=False)
    return Path(os.path.expanduser(chosen)) if chosen else None


def digest(key: Key) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def read(kind: str, key: Key) -> bytes | None:
    """The data last written for `key`, if they are intact and no other user could change them."""
    if (path := _path(kind, key)) is None:
        return None
    with suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            checksum, _, data = file.read(_SHARD_BYTES).partition(b"\n")
            if checksum == _checksum(path, data):
                with suppress(OSError):
                    os.utime(path)
                return data
    return None


def write(kind: str, key: Key, data: bytes) -> bool:
    """Store `data` atomically, and return whether that worked. Old entries make room."""
    if (path := _path(kind, key)) is None:
        return False
    content = _checksum(path, data) + b"\n" + data
    if len(content) > _SHARD_BYTES:
        return False
    with suppress(OSError):
        for parent in reversed(path.parents[:4]):
            parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.parents[2].stat()):
            _shrink(path.parent, _SHARD_BYTES - max(len(content), _BLOCK_BYTES))
            _replace(path, content)
            return True
    return False


def cached(kind: str, key: Key, make: Callable[[], bytes]) -> bytes:
    """The entry for `key`, from `make` if it is missing. `key` must cover all that `make` uses."""
    data = read(kind, key)
    if data is None:
        write(kind, key, data := make())
    return data


def usage() -> dict[str, tuple[int, int]]:
    """How many entries the cache holds of each kind, and how many bytes."""
    sizes = {kind.name: [status.st_size for _, status in _files(kind, "*/*")] for kind in _kinds()}
    return {name: (len(each), sum(each)) for name, each in sizes.items()}


def clear(kind: str | None = None) -> None:
    """Remove the entries of one kind, or of all. Other files in `folder()` stay."""
    for path in _kinds():
        if kind in (None, path.name):
            shutil.rmtree(path)


def _kinds() -> list[Path]:
    root = folder()
    return sorted(root.glob(f"{_LAYOUT}/*/")) if root else []


def _path(kind: str, key: Key) -> Path | None:
    if (root := folder()) is None:
        return None
    name = digest(key)
    return root / _LAYOUT / kind / f"{int(name, 16) % _SHARDS:02x}" / name


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).hexdigest().encode()


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write a file. On Windows the profile's ACL sees to it."""
    return os.name == "nt" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _replace(path: Path, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _files(parent: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in parent.glob(pattern):
        with suppress(FileNotFoundError):  # Another process has just removed it.
            yield path, path.stat()


def _shrink(shard: Path, room: int) -> None:
    """Keep the most recently used files that fit in `room` bytes."""
    for path, status in sorted(_files(shard, "*"), key=lambda x: -x[1].st_mtime_ns):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)
