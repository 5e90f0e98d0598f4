import threading

import pytest

from fastml.runtime.executor import ThreadExecutor


def joined(separator, *parts):
    return f"({separator.join(parts)})"


@pytest.mark.parametrize("n_threads", [1, 3])
def test_map_keeps_the_order_and_the_reduction_tree_depends_only_on_the_parts(n_threads):
    executor = ThreadExecutor(n_threads)
    parts = executor.map(str.__add__, "abcde", executor.broadcast("!"))
    assert executor.result(executor.reduce(joined, parts, " ", fan_in=2)) == "(((a! b!) (c! d!)) ((e!)))"


def test_map_uses_the_threads_and_one_thread_is_the_callers():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(ThreadExecutor(3).map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]
    assert set(ThreadExecutor().map(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}
