import pytest

from fastml.runtime import arrays
from fastml.training import budget


@pytest.mark.parametrize(
    ("size", "n_bytes"),
    [("1GB", 10**9), ("1.5 gib", 3 * 2**29), ("500m", 5 * 10**8), (".5kB", 500), ("7B", 7), (123, 123)],
)
def test_sizes(size, n_bytes):
    assert budget.parse_size(size) == n_bytes


@pytest.mark.parametrize("size", ["", "4", "0GB", "-1GB", "1e9", "lots", "1GBs", "9" * 400 + "GB", 0, 1.5, True])
def test_what_is_no_size(size):
    assert not budget.SIZE.allows(size)


@pytest.mark.parametrize(("limit", "is_heeded"), [("2000000000\n", True), ("max\n", False)])
def test_the_default_is_half_of_a_containers_limit(limit, is_heeded, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text(limit)
    monkeypatch.setattr(arrays, "_CONTAINER_LIMITS", [tmp_path / "missing", tmp_path / "limit"])
    assert (budget.budget_for(None) == budget.budget_for("1GB")) == is_heeded
