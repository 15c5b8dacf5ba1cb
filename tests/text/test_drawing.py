"""Graphviz text: its nodes, edges and clusters, and names that must stay text."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from random_graphs import random_graph, random_inputs

import opdef

NASTY = ['a"]; evil -> n0; x [label="', "back\\", "\\N &amp; <b>", "two\nlines\0", "数据"]


def read(text):
    """Each node's label, the edges, and each cluster's label and nodes. No other line may occur."""
    labels, edges, clusters = {}, set(), []
    lines = text.split("\n")
    assert lines[0] == "digraph {" and lines[-1] == "}"
    string = r'"((?:[^"\\]|\\.)*)"'
    for line in lines[2:-1]:
        if match := re.fullmatch(rf"  (n\d+) \[label={string}, shape=\w+\];", line):
            labels[match[1]] = match[2]
        elif match := re.fullmatch(r"  (n\d+) -> (n\d+);", line):
            edges.add(match.groups())
        else:
            match = re.fullmatch(
                rf"  subgraph cluster_\d+ {{ label={string};((?: n\d+;)+) }}", line
            )
            clusters.append((match[1], re.findall(r"n\d+", match[2])))
    return labels, edges, clusters


def by_name(text):
    labels, edges, clusters = read(text)
    name = {node: label.split("\\n")[0] for node, label in labels.items()}
    groups = [(label, {name[node] for node in members}) for label, members in clusters]
    return {(name[a], name[b]) for a, b in edges}, groups


def model(x, y):
    return opdef.argsort(opdef.cumsum(opdef.sign(x) * y, axis=0) + x)


X, Y = opdef.var("x", ("n",)), opdef.var("y", ("n",))
EDGES = {
    ("x", "sign"), ("sign", "multiply"), ("y", "multiply"), ("multiply", "cumsum"),
    ("cumsum", "add"), ("x", "add"), ("add", "argsort"), ("argsort", "result"),
}  # fmt: skip
KERNELS = [
    ("kernel 0: scan", {"sign", "multiply", "cumsum", "add", "argsort"}),
    ("kernel 1: extern argsort", {"argsort"}),
]


def test_a_function_draws_calls_attrs_and_types():
    text = opdef.Function([X, Y], model(X, Y)).graphviz()
    assert by_name(text) == (EDGES, [])
    assert r"cumsum\naxis=0\nTensor[(n,), float32]" in read(text)[0].values()


@pytest.mark.parametrize("jitted", [False, True])
def test_a_module_draws_its_kernels(jitted):
    function = opdef.Function([X, Y], model(X, Y))
    module = opdef.jit(model) if jitted else opdef.build(function, "generic")
    if not jitted:
        assert by_name(module.graphviz())[1] == KERNELS
    with opdef.Target("generic"):
        module(np.ones(5, "f4"), np.ones(10, "f4")[::2])
    assert by_name(module.graphviz()) == (EDGES | {("argsort", "argsort")}, KERNELS)
    assert r"argsort\nTensor[(5,), int64]" in module.graphviz()


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(12))
def test_every_kernel_is_drawn_and_leads_to_a_result(seed):
    function = random_graph(seed)
    read(function.graphviz())
    for executor in ("graph", "debug"):
        module = opdef.build(function, "generic", executor)
        module(*random_inputs(function, seed, 3, 2))
        labels, edges, clusters = read(module.graphviz())
        assert len(clusters) == module.num_kernels
        sources = {a for a, _ in edges}
        assert all(sources.intersection(members) for _, members in clusters)
        assert {b for _, b in edges} >= {n for n, text in labels.items() if text[:6] == "result"}


def nasty_drawings():
    op = opdef.define(name=NASTY[0])(lambda x: x + 1)
    params = [opdef.var(name, (name,)) for name in NASTY]
    function = opdef.Function(params, tuple(map(op, params)))
    return function.graphviz(), opdef.build(function, "generic").graphviz()


def test_names_stay_text():
    assert [len(read(text)[0]) for text in nasty_drawings()] == [12, 15]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_names_as_they_are():
    for text in nasty_drawings():
        done = subprocess.run(["dot", "-Tjson"], input=text.encode(), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        objects = json.loads(done.stdout)["objects"]
        shown = {step.get("text") for x in objects for step in x["_ldraw_"]}
        assert shown >= {*NASTY[:3], r'"two\nlines\u{0}"', "数据"}
