"""The checks of `mpi_checks`, alone and on several ranks. One job runs them all, to save time."""

import mpi_checks
import pytest

CHECKS = [name for name in vars(mpi_checks) if name.startswith("check_")]


@pytest.mark.parametrize("ranks", [None, 2, 3])
def test_collectives(launch, ranks):
    source = f"""
        import mpi_checks
        assert size == {ranks or 1}
        assert ("mpi4py.MPI" in sys.modules) == {bool(ranks)}
        for name in {CHECKS}:
            getattr(mpi_checks, name)()
        print("checked")
    """
    status, output = launch(ranks, source)
    assert (status, output.count("checked")) == (0, ranks or 1), output
