import multiprocessing
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastml
from fastml.core import blas
from fastml.pairwise import reference


def blas_threads():
    return {library["num_threads"] for library in blas._libraries().select(user_api="blas").info()}


def test_the_last_of_overlapping_callers_gives_the_threads_back():
    first, second = blas.single_threaded_blas(), blas.single_threaded_blas()
    with threadpool_limits(3):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {3}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_that_is_forked_amid_a_search_does_not_hang(monkeypatch):
    model, product = fastml.NearestNeighbors(1).fit(np.eye(3)), reference.BlasProduct
    fastml.NearestNeighbors(1).fit(np.eye(3)).kneighbors()  # Compiles.
    has_begun, may_end = threading.Event(), threading.Event()

    class Slow(product):
        def __init__(self, rows):
            if not has_begun.is_set():
                has_begun.set()
                may_end.wait(60)
            super().__init__(rows)

    monkeypatch.setattr(reference, "BlasProduct", Slow)
    searching = threading.Thread(target=model.kneighbors)
    searching.start()
    has_begun.wait(60)
    child = multiprocessing.get_context("fork").Process(target=model.kneighbors, daemon=True)
    with blas._lock:
        child.start()
    child.join(60)
    may_end.set()
    searching.join()
    assert child.exitcode == 0
