"""Declare two operators, run one, check it, and fuse it into a graph."""

import attrs
import numpy as np

import opdef
import topi

# A scan is one statement: its attrs, its type relation and every target come with it.
cumor = opdef.define_scan("cumor", lambda a, b: a | b, identity=0)


@attrs.frozen
class DecayAttrs:
    axis: int = opdef.attr(-1, doc="The axis that time runs along.")
    reverse: bool = opdef.attr(False, doc="Run from the last step to the first.")


@opdef.define(attrs=DecayAttrs)
def decay(attrs, gate, value):
    """h[t] = gate[t] * h[t-1] + value[t]"""

    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    _, h = topi.scanop((gate, value), compose, (1, 0), axis=attrs.axis, reverse=attrs.reverse)
    return h


if __name__ == "__main__":
    print("cumor:", cumor([1, 2, 4, 8]))
    g = np.full((4, 1000), 0.9, "float32")
    print("decay:", decay(g, g)[0, :4], end="\n\n")

    print(opdef.check(decay, g, g, targets=["generic", "llvm"]), end="\n\n")

    x = opdef.var("x", ("batch", 1000), "float32")
    f = opdef.Function([x], opdef.cumsum(decay(x, opdef.sign(x)), axis=1, exclusive=True))
    run = opdef.build(f, target="llvm")
    run(g)
    print(run.explain())
