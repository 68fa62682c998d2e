from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.features.encoded import Bag, Encoded
from pipeline.training.data import order


def steps(counts, batch_size, workers, first_step=0, epoch=0):
    """For each step, each worker's batch. A row holds its own number."""
    firsts = np.cumsum([0, *counts])

    def dealt(window, member, number):
        rows = np.arange(firsts[number], firsts[number + 1])
        bag = Bag(rows.repeat(rows % 3), np.cumsum([0, *rows % 3]))
        encoded = Encoded({"id": rows[:, None], "bag": bag, "domain": rows % 5})
        return order.deal(encoded, window.positions(member, len(rows)), batch_size, workers)

    windows = [
        (window, [dealt(window, *member) for member in enumerate(window.members)])
        for window in order.epoch_windows(counts, batch_size, 0, epoch)
        if window.start + window.rows > first_step * batch_size
    ]
    by_worker = [
        order.local_batches(
            [(window, [share[worker] for share in shares]) for window, shares in windows],
            *(first_step, sum(counts), batch_size, workers),
        )
        for worker in range(workers)
    ]
    return list(zip(*by_worker, strict=True))


def rows_of(step):
    return sorted(
        row for batch in step for row in batch.array("id")[batch.array("real"), 0].tolist()
    )


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=12),
    st.integers(2, 40),
    st.integers(2, 5),
    st.data(),
)
def test_each_row_comes_once_in_steps_that_ignore_workers_and_resumes(counts, size, workers, data):
    with patch.multiple(order, WINDOW_ROWS=20, WINDOW_SLICES=2, WINDOW_STEPS=1, STRETCH_ROWS=16):
        alone = [rows_of(step) for step in steps(counts, size, 1)]
        first = data.draw(st.integers(0, len(alone) - 1))
        resumed = steps(counts, size, workers, first)
    assert sorted(row for step in alone for row in step) == list(range(sum(counts)))
    assert {len(step) for step in alone[:-1]} <= {size}
    assert [rows_of(step) for step in resumed] == alone[first:]
    for batch in (batch for step in resumed for batch in step):
        assert len(batch) == -(-size // workers)
        numbers = batch.array("id")[:, 0]
        assert batch.arrays["bag"].slots.tolist() == numbers.repeat(numbers % 3).tolist()


def test_every_batch_of_a_sorted_log_draws_on_all_of_it_and_epochs_differ():
    counts = [1_000] * 64
    with patch.multiple(order, WINDOW_ROWS=16_000, WINDOW_STEPS=1):
        first, second = ([rows_of(s) for s in steps(counts, 400, 1, epoch=e)] for e in (0, 1))
    for rows in first + second:
        by_eighth = np.bincount(np.array(rows) // 8_000, minlength=8)
        assert by_eighth.min() >= 40, by_eighth
    assert max(len(set(first[0]) & set(rows)) for rows in second) < 100


def test_a_log_of_one_window_has_one_order_however_it_is_cut():
    whole, cut = (list(map(rows_of, steps(counts, 64, 1))) for counts in ([900], [100, 3, 797]))
    assert whole == cut
