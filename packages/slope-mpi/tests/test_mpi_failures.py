"""However a rank ends, the job ends too and says why."""

import pytest


@pytest.mark.parametrize(
    ("ending", "messages"),
    [
        ("1 / 0", ["ZeroDivisionError", "rank 1 failed"]),
        ("sys.exit(0)", ["rank 1 has exited"]),
        ("os._exit(1)", ["a rank died"]),
        ("os.kill(os.getpid(), 9)", ["a rank died"]),
        ("mpi.all_reduce(slope.ones(3))", ["float32[2]", "float32[3]"]),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(launch, ending, messages):
    source = f"""
        mpi.barrier()
        if rank == 1:
            {ending}
        mpi.all_reduce(slope.ones(2))
        print("went" + " on")
    """
    status, output = launch(2, source)
    assert status != 0
    assert all(message in output for message in messages), output
    assert "went on" not in output


def test_a_failure_is_reported_through_a_launcher_that_is_slow_to_read(launch):
    source = """
        import signal, threading
        mpi.barrier()
        if rank == 1:
            os.kill(os.getppid(), signal.SIGSTOP)
            threading.Timer(0.5, os.kill, [os.getppid(), signal.SIGCONT]).start()
            1 / 0
        mpi.all_reduce(slope.ones(2))
    """
    status, output = launch(2, source)
    assert status != 0 and "ZeroDivisionError" in output and "rank 1 failed" in output, output


def test_a_rank_that_fails_before_it_joins_ends_the_job(launch, monkeypatch):
    monkeypatch.setenv("SLOPE_MPI_TIMEOUT", "1")
    source = """
        import os
        assert os.environ["PMI_RANK"] == "0", "no data on this host"
        import slope_mpi
    """
    status, output = launch(2, source, prelude="")
    assert status != 0
    assert "no data on this host" in output
    assert "not every rank has joined the job after 1 s" in output


def test_a_rank_may_work_on_after_the_others_have_left(launch):
    source = """
        assert mpi.all_reduce(1) == 2
        if rank == 0:
            for _ in range(2):
                try:
                    mpi.barrier()
                except mpi.RankError as error:
                    print(error)
    """
    status, output = launch(2, source)
    assert (status, output.count("rank 1 has exited"), output.count("\n")) == (0, 2, 2), output


@pytest.mark.parametrize(
    ("variable", "remedy"),
    [
        ("OMPI_COMM_WORLD_SIZE", "MPI4PY_LIBMPI"),
        ("SLURM_STEP_NUM_TASKS", "--mpi"),
        ("ROLE_WORLD_SIZE", "torchrun"),
        ("ALPS_APP_PE", "MPI4PY_LIBMPI"),
        *(
            pytest.param(variable, "MPI4PY_LIBMPI", marks=pytest.mark.sweep)
            for variable in ("MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE", "PALS_LOCAL_SIZE")
        ),
    ],
)
def test_a_launcher_whose_ranks_would_be_alone_is_refused(launch, monkeypatch, variable, remedy):
    monkeypatch.setenv(variable, "2")
    status, output = launch(None, "")
    assert status != 0
    assert "ranks were started, but they cannot find each other" in output
    assert variable in output and remedy in output


def test_one_rank_within_a_larger_allocation_is_a_world_of_one(launch, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert launch(None, "print(size)") == (0, "1\n")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert launch(1, "print(size)") == (0, "1\n")
