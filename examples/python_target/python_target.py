"""The target "python", which walks each kernel one element at a time."""

import numpy as np

import opdef
import topi

# What `topi.legalize` leaves, where NumPy has no ufunc of that name.
OPERATIONS = {
    "where": lambda condition, a, b: a if condition else b,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "rem": np.fmod,
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,
    "index_divide": lambda x, divisor, magic, shift: x // divisor,
}


class PythonBackend(topi.Backend):
    kernels = (topi.MapKernel, topi.RecurKernel, topi.ScanKernel, topi.CompactKernel)

    def refusal(self, kernel):
        lacking = {"erf", "lgamma"}.intersection(x.op for x in kernel.nodes())
        return " and ".join(sorted(lacking)) or super().refusal(kernel)

    def bind(self, launches):
        loops = [topi.legalize(in_order(launch.kernel)) for launch in launches]

        def run(*arrays):
            for kernel, launch in zip(loops, launches):
                buffers = [
                    arrays[number].reshape(-1).view("u1")[offset : offset + nbytes].view(dtype)
                    for (number, offset, nbytes), dtype in zip(launch.operands, kernel.operands)
                ]
                with np.errstate(all="ignore"):
                    walk(kernel, [*map(np.int64, launch.parameters)], buffers)

        return run


def in_order(kernel):
    """Any kernel here is a map or a recurrence at heart."""
    kernel = kernel.as_scan() if isinstance(kernel, topi.CompactKernel) else kernel
    return kernel.in_order() if isinstance(kernel, topi.ScanKernel) else kernel


def walk(kernel, parameters, buffers):
    outer, length, inner = parameters[:3]
    start, update, finals = (getattr(kernel, x, ()) for x in ("start", "update", "final_stores"))

    def step(at, state, stores, results):
        """Make `stores`, and give `results`. Every load comes first: an output may be an input."""
        variables = {"parameter": parameters, "axis": [*map(np.int64, at)], "state": state}
        value = Values(variables, buffers)
        writes = [(s.operand, value[s.offset], value[s.value]) for s in stores if value[s.guard]]
        results = [value[x] for x in results]
        for operand, offset, x in writes:
            buffers[operand][offset] = x
        return results

    for i, k in np.ndindex(outer, inner):
        state = step((i, 0, k), (), (), start)
        for t in range(length):
            if kernel.ends_early and state[kernel.finished]:
                break
            state = step((i, t, k), state, kernel.stores, update)
        step((i, 0, k), state, finals, ())


class Values(dict):
    """Each expression's value at one element, as a NumPy scalar."""

    def __init__(self, variables, buffers):
        self.variables, self.buffers = variables, buffers

    def __missing__(self, x):
        args = [self[arg] for arg in x.args]
        match x.op:
            case "const":
                value = x.value
            case "var":
                value = self.variables[x.var.role][x.var.number]
            case "load":
                value = self.buffers[x.operand][args[0]] if args[1] else x.dtype.type(0)
            case "cast":
                value = args[0].astype(x.dtype)
            case "bitcast":
                value = args[0].view(x.dtype)
            case name:
                value = (OPERATIONS.get(name) or getattr(np, name))(*args)
        self[x] = value
        return value


opdef.register_target("python", PythonBackend)
