"""The commands about a graph in a file."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdef import conversions
from opdef.api.module import Module, build
from opdef.arrays import to_device, to_host
from opdef.cli import files
from opdef.export import write
from opdef.graph import nodes, queries
from opdef.graph.expr import Function, Var
from opdef.interop import require
from opdef.interop.onnx import from_onnx
from opdef.text import parse
from strategies.target import Target
from topi.errors import ArgumentError, ParseError
from topi.ir import ANY, TensorType, TupleType, sizes, tensor_types
from topi.util import trees


def _function(path: str) -> Function:
    """The graph in a file. The free variables of a bare expression become its parameters."""
    if path.lower().endswith(".onnx"):
        return from_onnx(path)
    try:
        graph = parse(Path(path).read_text(encoding="utf-8"), path)
    except UnicodeDecodeError:
        raise ParseError(f"{path}: expected text in UTF-8, or a name that ends in .onnx") from None
    return graph if isinstance(graph, Function) else Function(nodes.variables(graph), graph)


def _leaves(name: str, type_: Any) -> list[tuple[str, TensorType]]:
    """List the tensor types in `type_`, with names such as "x.0" for the fields of a tuple."""
    if not isinstance(type_, TupleType):
        return [(name, type_)]
    return [leaf for k, field in enumerate(type_.fields) for leaf in _leaves(f"{name}.{k}", field)]


def prepared(args: Namespace) -> tuple[Module, list[Any], Sequence[str]]:
    """Build the graph that `args` names. Return the module, its inputs, and its results' names."""
    target = Target(args.target)
    if args.graph.lower().endswith(".onnx"):
        require("onnx", "ONNX models need the onnx package")
        from opdef.interop.onnx.backend import prepare

        model = prepare(args.graph, target=target)
        arrays = model.arrays(files.read_inputs(args.inputs, model.inputs))
        return model.module(arrays), [to_device(x, target) for x in arrays.values()], model.outputs
    function = _function(args.graph)
    whole, types = queries.infer_type(function), dict[str, TensorType]()
    for k, (param, type_) in enumerate(zip(function.params, whole.arg_types)):
        for name, leaf in _leaves(param.name, type_):
            types[f"{name}~{k}" if name in types else name] = leaf
    leaves = (to_device(x, target) for x in files.read_inputs(args.inputs, types).values())
    given = [conversions.from_type(type_, lambda _: next(leaves)) for type_ in whole.arg_types]
    return build(function, target), given, list(dict(_leaves("result", whole.ret_type)))


def show(args: Namespace) -> None:
    """Check a graph's types, and print it in the text form."""
    function = _function(args.graph)
    typed = Function(function.params, function.body, queries.infer_type(function).ret_type)
    text = function.graphviz() if args.dot else str(typed)
    if args.output is None:
        print(text)
    else:
        write({args.output: lambda file: file.write(f"{text}\n".encode())})


def run(args: Namespace) -> None:
    """Run a graph, and print or save its results."""
    module, arguments, names = prepared(args)
    results = dict(zip(names, map(to_host, trees.leaves(module(*arguments)))))
    if args.output:
        write(files.array_writers(args.output, results))
        return
    for name, x in results.items():
        print(f"{name}: {TensorType(x.shape, x.dtype)}\n{x}")


def explain(args: Namespace) -> None:
    """Show a graph's kernels, implementations and, given inputs, memory plan."""
    if args.inputs:
        module, arguments, _ = prepared(args)
        module(*arguments)
    else:
        module = build(_function(args.graph), args.target)
    print(module.graphviz() if args.dot else module.source() if args.source else module.explain())


def profile(args: Namespace) -> None:
    """Time each kernel of a graph."""
    module, arguments, _ = prepared(args)
    print(module.profile(*arguments))


def export(args: Namespace) -> None:
    """Compile a graph to an object file and a C header, which need no Python."""
    build(_with_sizes(_function(args.graph), args.size), args.target).export(args.output)


def _with_sizes(function: Function, words: Sequence[str]) -> Function:
    """Return `function` with named sizes fixed by `words`, each of the form NAME=NUMBER."""
    types = queries.infer_type(function).arg_types
    dims = (n for type_ in types for leaf in tensor_types(type_) for n in leaf.shape)
    named = {atom.label: atom for n in dims if n is not ANY for atom in sizes.leaves(n)}
    values = {}
    for name, _, number in (word.rpartition("=") for word in words):
        if name not in named or not number.isdecimal():
            raise ArgumentError(
                f"--size: expected NAME=NUMBER for one of ({', '.join(named)}), "
                f"got {f'{name}={number}'.lstrip('=')!r}"
            )
        values[named[name]] = int(number)
    fixed = (conversions.concrete(type_, values) for type_ in types)
    params = [Var(x.name, type_) for x, type_ in zip(function.params, fixed)]
    return Function(params, function(*params)) if values else function
