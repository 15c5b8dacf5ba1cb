"""Scattering, counting, searching and differences."""

from typing import Literal

import attrs
import numpy as np

import topi
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.wrapping import wrapped
from topi.ir import Size


@attrs.frozen
class ScatterAttrs:
    axis: int = attr(0, doc="The axis that `indices` count along.")
    reduce: Literal["add", "multiply", "maximum", "minimum"] | None = attr(
        None, doc="How an update meets what is there. With None it replaces that."
    )


@attrs.frozen
class BincountAttrs:
    minlength: int | Size = attr(0, doc="The least length of the result.")


@attrs.frozen
class SearchAttrs:
    side: Literal["left", "right"] = attr("left", doc="Which side of its equals a value goes on.")


@attrs.frozen
class TopkAttrs:
    k: int | Size = attr(doc="How many elements to take.")
    axis: int = attr(-1, doc="The axis to take them from.")
    largest: bool = attr(True, doc="Take the greatest. If false, the least.")


@attrs.frozen
class DiffAttrs:
    n: int = attr(1, doc="How many times to take differences.")
    axis: int = attr(-1, doc="The axis along which elements are neighbours.")


diff = wrapped(topi.diff, np.diff, DiffAttrs)
scatter = wrapped(topi.scatter, references.scatter, ScatterAttrs)
bincount = wrapped(topi.bincount, references.bincount, BincountAttrs)
searchsorted = wrapped(topi.searchsorted, references.searchsorted, SearchAttrs)
topk = wrapped(topi.topk, references.topk, TopkAttrs)
