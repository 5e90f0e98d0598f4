import numpy as np
import pytest

from fastml.io.byte_scans import count_bytes, drop_bytes


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_counting_and_dropping_agree_with_numpy_at_every_length(share):
    rng = np.random.default_rng(0)
    for size in range(330):
        text = np.where(rng.random(size) < share, 10, rng.integers(11, 256, size)).astype(np.uint8)
        places = np.flatnonzero(text == 10)
        assert count_bytes(text, 10) == len(places)
        out, positions = np.empty_like(text), np.empty(len(places), np.int64)
        drop_bytes(text, 10, out, positions)
        assert out[: size - len(places)].tolist() == text[text != 10].tolist()
        assert positions.tolist() == (places - np.arange(len(places))).tolist()
