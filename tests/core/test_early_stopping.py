import pytest

from fastml.core.early_stopping import EarlyStopping


@pytest.mark.parametrize(
    ("options", "losses", "counts"),
    [
        ({}, [9, 8, 7.5, 7, 5, 6], [0, 1, 2, 3, 0, 1]),
        ({"strict": False}, [9, 8, 7.5, 7, 5, 6], [0, 0, 1, 2, 0, 1]),
        ({"cumulative": True}, [9, 8, 7.5, 7, 5, 6], [0, 1, 0, 1, 0, 1]),
    ],
)
def test_stalled_iterations_are_counted(options, losses, counts):
    stopping = EarlyStopping(patience=2, tol=1, **options)
    for loss, count in zip(losses, counts, strict=True):
        stopping.update(loss)
        assert (stopping.n_stalled, stopping.should_stop) == (count, count >= 2)
