import pytest

from shardline.pipelines import prefetching


@pytest.mark.parametrize(
    ("seconds", "sizes", "inline"),
    [
        ([1e-5] * 6, [1] * 6, 6),
        ([0, 1, 0, 0, 0, 0], [1] * 6, 6),
        ([1] * 6, [1] * 6, 4),
        ([0] * 6, [1, 1, 1 << 20, 1, 1, 1], 2),
    ],
)
def test_tasks_stay_in_the_callers_thread_until_several_are_slow_or_one_is_large(monkeypatch, seconds, sizes, inline):
    spent = []
    monkeypatch.setattr(prefetching, "perf_counter", lambda: sum(spent))
    lists = iter([[0], [1, 2, 3, 4], [5]])

    def run():
        rest = yield from prefetching.while_brief(lists, lambda n: spent.append(seconds[n]) or n, sizes.__getitem__, [])
        yield from rest
        for later in lists:
            yield from later

    assert list(run()) == list(range(6))
    assert len(spent) == inline
