"""Two worker processes on loopback, which have never seen these operators."""

import itertools
import os

import numpy as np
import pytest
from support import same, sample

import opdef
import topi

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_users_scan_is_exact(client):
    last_set = opdef.define_scan("last_set", lambda a, b: topi.where(b != 0, b, a), 0)
    x = sample(5000, "int64") * (np.random.default_rng(0).random(5000) < 0.002)
    lazy = da.from_array(x, ((700, 0, 1, 1299, *[250] * 12),))
    same(last_set(lazy).compute(), list(itertools.accumulate(x, lambda a, b: b or a)))
    options = {"exclusive": True, "reverse": True}
    same(last_set(lazy, **options).compute(), last_set(x, **options))


def test_a_tuple_scan_between_maps(client):
    @opdef.define
    def running_mean(x, reset):
        total, count = topi.cumsum((x, topi.cast(x == x, "int32")), axis=0, reset=reset)
        return total / count, count

    x, reset = sample((400, 6), "float32"), sample((400, 1), "int8", 1) == 4
    mean, count = running_mean(da.from_array(x, (60, 4)), reset)
    same(da.compute(mean, count), running_mean(x, reset))


@pytest.mark.slow
@pytest.mark.ci
def test_each_worker_unpickles_and_compiles_an_operator_once(client):
    op = opdef.define_scan("sent_to_workers", lambda a, b: a ^ b, 0)

    def task(seed):
        result = op(np.array([seed, 1, 2]))
        return os.getpid(), id(op), opdef.compile_count(), result.tolist()

    workers = list(client.nthreads())
    runs = client.gather([client.submit(task, k, workers=workers[k % 2]) for k in range(6)])
    assert [run[3] for run in runs] == [[k, k ^ 1, k ^ 3] for k in range(6)]
    assert len({run[0] for run in runs} - {os.getpid()}) == len({run[:3] for run in runs}) == 2
