"""The commands that tune an operator or a graph, and that show the disk cache."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opdef import arrays, tuning
from opdef.cli import files, graphs, operators
from opdef.definition.registry import get_op
from topi.errors import ArgumentError
from topi.ir.dtypes import as_dtype
from topi.util import disk

_RANDOM = re.compile(r"(\w+)\[((?:\s*\d+\s*,?)*)\]")
_BAR = 24


def command(args: Namespace) -> None:
    """Time the implementations and schedules of an operator or a graph, and keep the fastest."""
    fn: Any
    if Path(args.graph).suffix.lower() in (".opdef", ".onnx") or Path(args.graph).is_file():
        if args.attr:
            raise ArgumentError("--attr goes with an operator, and not with a graph")
        (fn, inputs, _), named = graphs.prepared(args), {}
    else:
        fn = get_op(args.graph)
        named = dict(operators.attr(word, operators.attr_names([fn])) for word in args.attr)
        read = partial(_input, np.random.default_rng(0), args.target)
        inputs, keywords = files.read_examples(args.inputs, fn.input_names, read)
        named |= keywords
    report = tuning.tuned(fn, inputs, named, args.target, _with_bar)
    print("\x1b[K" * sys.stderr.isatty(), end="", file=sys.stderr, flush=True)
    print(report)


def cache(args: Namespace) -> None:
    """Show what the disk cache holds, or clear it."""
    if args.clear:
        disk.clear(None if args.clear == "all" else args.clear)
    print(disk.folder() or "The cache is off, as OPDEF_CACHE_DIR is empty.")
    for kind, (entries, nbytes) in disk.usage().items():
        megabytes = f"{nbytes / 2**20:.1f} of {disk.KIND_BYTES >> 20} MiB"
        print(f"{kind:<10}{entries:>7} entries  {megabytes:>17}")


def _input(rng: np.random.Generator, target: str, word: str) -> Any:
    """Read an input for `target` from a file or JSON. A type such as float32[4,8] is random."""
    if match := _RANDOM.fullmatch(word):
        dtype, shape = as_dtype(match[1]), [*map(int, re.findall(r"\d+", match[2]))]
        values = rng.integers(2, size=shape) if dtype.kind in "biu" else rng.random(shape)
        return arrays.to_device(np.asarray(values).astype(dtype), target)
    if isinstance(value := files.read_example(word), tuple):
        return tuple(arrays.to_device(x, target) for x in value)
    return arrays.to_device(value, target) if isinstance(value, np.ndarray) else value


def _with_bar(doing: str, items: Sequence[Any]) -> Iterator[Any]:
    """Yield `items`, and show on standard error how many are done. A terminal reuses its line."""
    for done, item in enumerate(items, 1):
        yield item
        line = f"[{'#' * (_BAR * done // len(items)):<{_BAR}}] {done / len(items):4.0%} {doing}"
        if sys.stderr.isatty() or done == len(items):
            print(line, end="\x1b[K\r" if sys.stderr.isatty() else "\n", file=sys.stderr)
