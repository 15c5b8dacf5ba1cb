"""The front end of the one loop: `scanop`, `reduce` and `recur`, and what they settle alike."""

from topi.computes.loops.algebra import Binop, is_identity, latest, put, totals
from topi.computes.loops.bodies import Step, as_graph, in_full, is_idle, make_loop, masked, remade
from topi.computes.loops.carry import at_least, cast_each
from topi.computes.loops.modifiers import backwards, is_within, measured
from topi.computes.loops.reduction import reduce
from topi.computes.loops.scan import cumsum, is_narrow, scanop
