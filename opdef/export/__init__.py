"""`Module.export`: writes an object file, and the header that declares its one function."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import BinaryIO

from opdef.runtime.plan import Plan
from opdef.runtime.specialization import Specialization
from topi.errors import ArgumentError, UnsupportedError
from topi.ir import TensorType
from topi.lowering.steps import ExternStep, ReadStep
from topi.util import trees

_MAX_CONSTANT_BYTES = 1 << 30  # Code reaches its data by 32-bit offsets.

# The keywords of C and of C++, since either may include the header.
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long main mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template
    this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned
    using virtual void volatile wchar_t while xor xor_eq
"""
Writer = Callable[[BinaryIO], object]


def export(specialization: Specialization, path: str | os.PathLike[str]) -> None:
    """Write `path`.o and `path`.h, both or neither."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path: expected a path such as 'folder/name', got {path!r}")
    folder, name = os.path.split(path)
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ArgumentError(f"path: expected a C identifier as its last part, got {name!r}")
    if name in _KEYWORDS.split() or re.match("_[_A-Z]", name):
        raise ArgumentError(f"path: the name {name!r} is reserved in C or C++")
    target = specialization.record.target
    if target.kind != "llvm":
        raise UnsupportedError(f"expected a module built for llvm, got one for {target}")
    # Lowering may speculate too, so it comes first. An object file cannot trace again.
    if specialization.lowered and specialization.record.speculates:
        specialization = specialization.cautious({})
    if obstacles := dict.fromkeys(_obstacles(specialization)):
        raise UnsupportedError(f"an object file cannot hold {'; '.join(obstacles)}")

    from topi.cpu import objects
    from topi.cpu.llvm.machine import machine_for  # They load LLVM.

    machine = machine_for(target.mtriple, target.mcpu)
    recorder = objects.Recorder(machine)
    arena_bytes = Plan("export", specialization, {}, None, None, backend=recorder).first.arena_bytes
    constants = list(specialization.lowered.constants.values())
    made = recorder.object_file(name, arena_bytes, len(specialization.inputs), constants)
    results = trees.named_leaves((specialization.result,), ["result"])
    header = Template(files(__package__).joinpath("export.h").read_text("utf-8")).substitute(
        name=name,
        NAME=name.upper(),
        machine=f"{machine.triple}, {machine.cpu or 'any processor'}",
        inputs=_listed("inputs", ((x.name, x.type) for x in specialization.signature.slots)),
        outputs=_listed("outputs", ((label, x.type) for label, x in results)),
        workspace_bytes=made.workspace_bytes,
    )
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot make the folder {folder}: {error.strerror}") from None
    stem, contents = os.fspath(path), {".o": made.data, ".h": header.encode()}
    write({stem + end: lambda file, data=data: file.write(data) for end, data in contents.items()})


def _obstacles(specialization: Specialization) -> Iterator[str]:
    """Describe each part of the module that an object file cannot hold, such as an extern."""
    for name, type_, _ in specialization.signature.slots:
        if not all(isinstance(n, int) for n in type_.shape):
            yield f"the input {name!r}, a {type_}, whose shape is not fixed"
    program = specialization.program
    for step, group in program.group_of.items():
        if isinstance(step, ExternStep):
            yield f"a call of Python ({specialization.describe(group)})"
        elif isinstance(step, ReadStep) and step.is_size:
            yield f"a size that depends on data ({specialization.describe(group)})"
    nbytes = sum(x.nbytes for x in specialization.lowered.constants.values())
    if nbytes > _MAX_CONSTANT_BYTES:
        yield f"{nbytes} bytes of constants, which is over {_MAX_CONSTANT_BYTES}"


def _listed(array: str, tensors: Iterable[tuple[str, TensorType]]) -> str:
    """Lines for a C comment that list `tensors`. Names are cleaned so as not to end the comment."""
    labels = ((re.sub(r"[^\w.\[\]]", "_", name, flags=re.ASCII), type_) for name, type_ in tensors)
    return "".join(
        f" * {array}[{k}]: {type_.dtype}{''.join(f'[{n}]' for n in type_.shape)} {label}\n"
        for k, (label, type_) in enumerate(labels)
    )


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
