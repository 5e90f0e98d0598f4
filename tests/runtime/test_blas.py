import multiprocessing
import threading

import pytest
from threadpoolctl import threadpool_limits

from fastml.runtime import blas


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
def test_a_child_that_is_forked_while_another_thread_limits_blas_does_not_hang():
    has_begun, may_end = threading.Event(), threading.Event()

    def hold_the_limit():
        with blas.single_threaded_blas():
            has_begun.set()
            may_end.wait(60)

    def check_the_limit():
        assert blas_threads() == {3}
        with blas.single_threaded_blas():
            assert blas_threads() == {1}

    with threadpool_limits(3):
        holder = threading.Thread(target=hold_the_limit)
        holder.start()
        has_begun.wait(60)
        child = multiprocessing.get_context("fork").Process(target=check_the_limit, daemon=True)
        with blas._lock:
            child.start()
        child.join(60)
        may_end.set()
        holder.join()
    assert child.exitcode == 0
