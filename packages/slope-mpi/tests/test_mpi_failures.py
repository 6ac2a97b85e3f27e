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


def test_the_launcher_of_another_mpi_is_refused(launch, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    status, output = launch(None, "")
    assert status != 0
    assert "2 ranks were started, but they cannot find each other" in output
