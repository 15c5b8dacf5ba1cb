"""The `opdef` command: its arguments, and how it fails. docs/cli.md is its manual."""

import argparse
import io
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import opdef
from opdef.cli import graphs, operators, tuning
from topi.errors import OpdefError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0, 1 for a failure, or 2 for wrong usage."""
    args = _arguments(sys.argv[1:] if argv is None else list(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The text form, drawings and Markdown are UTF-8. Other output is for the terminal.
        stored = args.command in (graphs.show, operators.reference) or getattr(args, "dot", False)
        sys.stdout.reconfigure(encoding="utf-8" if stored else None, errors="backslashreplace")
    try:
        for source in getattr(args, "import"):
            operators.load(source)
        status: int | None = args.command(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has quit. Keep Python's last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if args.traceback:
            raise
        print(f"opdef: {_message(error)}", file=sys.stderr)
        return 1


def _message(error: Exception) -> str:
    """Format `error` for the terminal, with its notes and the last line of the user's code."""
    ours = [Path(opdef.__file__).parent.with_name(name) for name in ("opdef", "strategies", "topi")]
    libraries = ours + [Path(sysconfig.get_path(x)) for x in ("stdlib", "purelib", "platlib")]
    frames = [
        f'\n  File "{frame.filename}", line {frame.lineno}\n    {frame.line}'
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, libraries))
    ]
    notes = [f"\n{note}" for note in getattr(error, "__notes__", ())]
    where = "".join([*notes, *frames[-1:]])
    if isinstance(error, OpdefError):
        return f"{error}{where}"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}{where}"
    return f"{type(error).__name__}: {error}{where}\n(--traceback shows more)"


def _repeatable(sub: argparse.ArgumentParser, flag: str, metavar: str, meaning: str) -> None:
    """Add an option whose values gather in a list. Its first letter is its short form."""
    sub.add_argument(flag[1:3], flag, action="append", default=[], metavar=metavar, help=meaning)


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="opdef", description="Look at, check and run operators.")
    parser.add_argument("--version", action="version", version=f"opdef {opdef.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, function: Callable[..., int | None]) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        sub.set_defaults(command=function)
        meaning = "first run a .py file, or import a module, that defines operators"
        _repeatable(sub, "--import", "SOURCE", meaning)
        sub.add_argument("--traceback", action="store_true", help="show an error's traceback")
        return sub

    meaning = "only those of a .py file or a module"
    for sub in (command("list", operators.list_), command("reference", operators.reference)):
        sub.add_argument("sources", nargs="*", metavar="SOURCE", help=meaning)

    describe = command("describe", operators.describe)
    describe.add_argument("name", metavar="OPERATOR")
    check = command("check", operators.check)
    meaning = "a .py file, a module or an operator's name"
    check.add_argument("sources", nargs="+", metavar="SOURCE", help=meaning)
    meaning = "[NAME=]FILE.npy or JSON, once for each input of a single operator"
    _repeatable(check, "--example", "INPUT", meaning)
    _repeatable(check, "--attr", "NAME=VALUE", "hold an attr fixed, in each operator that has it")
    check.add_argument("--seed", type=int, default=0, help="for the random inputs (default: 0)")
    check.add_argument("-v", "--verbose", action="store_true", help="print each report")
    for sub in (describe, check):
        sub.add_argument("-t", "--target", action="append", help="a target; may be repeated")

    show, run = command("show", graphs.show), command("run", graphs.run)
    explain, profile = command("explain", graphs.explain), command("profile", graphs.profile)
    export = command("export", graphs.export)
    for sub in (show, run, explain, profile, export):
        sub.add_argument("graph", metavar="GRAPH", help="a file in the text form, or an .onnx file")
    meaning = "FILE.npy in the parameters' order, NAME=FILE.npy, NAME=JSON or FILE.npz"
    for sub in (run, explain, profile):
        sub.add_argument("inputs", nargs="*", metavar="INPUT", help=meaning)
    meaning = "write NAME.o and NAME.h"
    export.add_argument("-o", "--output", required=True, metavar="FOLDER/NAME", help=meaning)
    _repeatable(export, "--size", "NAME=NUMBER", "fix a named size; may be repeated")
    show.add_argument("-o", "--output", metavar="FILE", help="write to a file")
    _repeatable(run, "--output", "FILE", "an .npy per result, or one .npz")
    explain.add_argument("--source", action="store_true", help="print the generated code")
    for sub in (show, explain):
        sub.add_argument("--dot", action="store_true", help="print a drawing, as Graphviz text")
    tune = command("tune", tuning.command)
    tune.add_argument("graph", metavar="OPERATOR|GRAPH", help="an operator's name, or a file")
    meaning = "as in run; for an operator FILE.npy, JSON or a type such as float32[8,99]"
    tune.add_argument("inputs", nargs="*", metavar="INPUT", help=meaning)
    _repeatable(tune, "--attr", "NAME=VALUE", "set an attr")
    for sub in (run, explain, profile, export, tune):
        sub.add_argument("-t", "--target", default="llvm", help="default: llvm")
    command("targets", operators.targets)
    cache, meaning = command("cache", tuning.cache), "remove the entries of one kind, or all"
    kinds = ("all", "llvm", "llvm-ir", "cubin", "emulator", "tuning")
    cache.add_argument("--clear", nargs="?", const="all", choices=kinds, help=meaning)

    if argv and argv[0] in subparsers.choices:  # Only a subparser can mix options among inputs.
        return subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv or ["--help"])
