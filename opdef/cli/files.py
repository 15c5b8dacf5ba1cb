"""Reads a command's input arrays, and writes its results to .npy and .npz files."""

import json
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from opdef.arrays import host_array, literal_as
from opdef.export import Writer
from topi.errors import ArgumentError
from topi.ir import TensorType

Array = np.ndarray[Any, Any]


def read_inputs(words: Sequence[str], types: Mapping[str, TensorType]) -> dict[str, Array]:
    """Read an array for each of `types` from the arguments `words`: by name, or else in order."""
    expected = f"the inputs are ({', '.join(f'{name}: {x}' for name, x in types.items())})"
    pairs = [pair for word in words for pair in _read(word, types)]
    rest = (name for name in types if name not in dict(pairs))
    found: dict[str, Array] = {}
    for name, value in ((name or next(rest, None), value) for name, value in pairs):
        if name is None:
            raise ArgumentError(f"got {len(pairs)} inputs, but {expected}")
        if name not in types:
            raise ArgumentError(f"no input is named {name!r}; {expected}")
        if name in found:
            raise ArgumentError(f"the input {name!r} is given twice")
        found[name] = _conformed(value, name, types[name])
    for name in rest:
        raise ArgumentError(f"the input {name!r} is missing; {expected}")
    return {name: found[name] for name in types}


def read_examples(
    words: Sequence[str], names: Sequence[str], read: Callable[[str], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Apply `read` to `words`. Return a list of inputs, and a dict of those given as NAME=INPUT."""
    split = [(word, *word.partition("=")) for word in words]
    named = {name: read(text) for _, name, equals, text in split if equals and name in names}
    return [read(word) for word, name, equals, _ in split if not (equals and name in names)], named


def read_example(word: str) -> Any:
    """Read `word` as JSON or as a file. An .npz file gives a tuple of arrays."""
    try:
        return json.loads(word)
    except ValueError:
        loaded = _load(word)
    return tuple(loaded.values()) if isinstance(loaded, dict) else loaded


def _read(word: str, types: Mapping[str, TensorType]) -> Iterable[tuple[str | None, Any]]:
    """List the (name, value) of each input in one argument. An input by position has no name."""
    name, equals, text = word.partition("=")
    if not equals or (name not in types and os.path.exists(word)):
        loaded = _load(word)
        return loaded.items() if isinstance(loaded, dict) else [(None, loaded)]
    if isinstance(value := read_example(text), tuple):
        raise ArgumentError(f"{text}: an .npz names its own arrays; leave out {name}=")
    return [(name, value)]


def _load(path: str) -> Any:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        expected = "expected a whole .npy or .npz file of numbers, as numpy.save writes"
        raise ArgumentError(f"{path}: {expected}") from None


def _conformed(value: Any, name: str, type_: TensorType) -> Array:
    if not isinstance(value, np.ndarray):
        return literal_as(value, type_.dtype, name)
    # The format has no name for bfloat16, and stores it as pairs of bytes.
    raw = value.dtype == "V2" and type_.dtype.name == "bfloat16"
    return host_array(value.view(type_.dtype) if raw else value, name)


def array_writers(paths: Sequence[str], results: Mapping[str, Array]) -> dict[str, Writer]:
    """Map each of `paths` to a function that writes it: one .npz of `results`, or an .npy each."""

    def npz(file: BinaryIO) -> None:  # `numpy.savez` cannot save an array named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)

    if len(paths) == 1 and paths[0].lower().endswith(".npz"):
        return {paths[0]: npz}
    if not len({os.path.realpath(path) for path in paths}) == len(paths) == len(results):
        expected = f"expected one .npz, or a different .npy for each of ({', '.join(results)})"
        raise ArgumentError(f"-o: {expected}")
    return {path: partial(np.save, arr=x) for path, x in zip(paths, results.values())}
