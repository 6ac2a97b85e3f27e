"""Two ranks train as one process does, each on its own cores."""

import json
import os

import pytest

import slope
from slope import nn, optim
from slope.testing import assert_close
from slope_mpi._cores import share

# With batches of 4, the last is split as 2 and 1, and then as 1 and 0.
COUNTS = (11, 9, 11)


def start(seed):
    slope.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
    return model, optim.SGD(model, 0.2, momentum=0.9)


def data():
    slope.manual_seed(5)
    x = slope.randn(11, 3)
    return x, (x[:, 0] > 0).long()


def gradient(model, x, y):
    return slope.grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)


@pytest.mark.parametrize("backend", slope.backends())
def test_two_ranks_reach_the_weights_of_one_process(launch, backend, tmp_path):
    source = f"""
        from test_mpi_training import COUNTS, data, gradient, start
        slope.set_backend({backend!r})
        (model, opt), (x, y) = mpi.broadcast(start(rank)), data()
        gradient = slope.jit(gradient)
        update = slope.jit(lambda m, opt, grads: opt(m, grads), donate_argnums=(0, 1, 2))
        for n in COUNTS:
            for batch, count in mpi.batches((x[:n], y[:n]), 4):
                grads = mpi.all_reduce(gradient(model, *batch), "mean", weight=count)
                model, opt = update(model, opt, grads)
        slope.save(model, f"{{rank}}.safetensors")
    """
    status, output = launch(2, source)
    assert status == 0, output

    (model, opt), (x, y) = start(0), data()
    for n in COUNTS:
        for batch in zip(x[:n].split(4), y[:n].split(4), strict=True):
            model, opt = opt(model, gradient(model, *batch))
    first, second = (tmp_path / f"{rank}.safetensors" for rank in range(2))
    assert first.read_bytes() == second.read_bytes()
    assert_close(slope.load(first), dict(model.state_dict()), rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it reads Linux's thread list")
def test_every_backend_keeps_to_its_share_of_the_cores(launch, tmp_path):
    source = """
        import json, pathlib, threading, threadpoolctl
        x = slope.ones(512, 512)
        for backend in slope.backends():
            assert slope.jit(slope.matmul, backend)(x, x)[0, 0] == 512
        tasks = list(pathlib.Path("/proc/self/task").iterdir())
        found = {
            "cpus": sorted({cpu for t in tasks for cpu in os.sched_getaffinity(int(t.name))}),
            "blas": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()),
            "iree": sum((t / "comm").read_text().startswith("iree-worker") for t in tasks),
            "halide": 1 + sum(t.name == "slope-halide" for t in threading.enumerate()),
        }
        pathlib.Path(f"{rank}.json").write_text(json.dumps(found))
    """
    status, output = launch(2, source)
    assert status == 0, output
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    cpus = sorted(os.sched_getaffinity(0))
    assert sorted(ranks[0]["cpus"] + ranks[1]["cpus"]) == (cpus if cpus[1:] else cpus * 2)
    for found in ranks:
        assert max(found["blas"], found["iree"], found["halide"]) <= len(found["cpus"])
        assert found["iree"] or "iree" not in slope.backends()


@pytest.mark.parametrize(
    ("masks", "shares"),
    [
        ([[0, 4, 1, 5, 2, 6]] * 3, [[0, 4], [1, 5], [2, 6]]),
        ([[0, 1, 2]] * 2, [[0], [1, 2]]),
        ([[0, 1]] * 4, [[0], [0], [1], [1]]),
        ([[0, 1], [2, 3]], [[0, 1], [2, 3]]),  # the launcher has bound them
        ([[0, 1], [2, 3]] * 2, [[0], [2], [1], [3]]),  # ... to sockets
    ],
)
def test_shares(masks, shares):
    assert [share(masks, rank) for rank in range(len(masks))] == shares
