"""Which processes may run together."""

import pytest

from gpugate.engine.scheduler import Rank, Scheduler, Slot, side_by_side, start
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ({}, {}, True),
        ({"cores": 3}, {}, True),
        ({"cores": 3}, {"cores": 2}, False),
        ({"gpu_memory": 0.5}, {"gpu_memory": 0.4}, True),
        ({"gpu_memory": 0.5}, {"gpu_memory": 0.6}, False),
        ({"gpu_memory": 2}, {}, True),
        ({}, {"rank": Rank.QUIET}, False),
        ({"rank": Rank.QUIET}, {}, False),
        ({"rank": Rank.QUIET}, {"rank": Rank.QUIET}, True),
        ({"resource": "a"}, {"resource": "b"}, True),
        ({"resource": "a"}, {"resource": "a"}, False),
        ({"resource": "a", "shares": True}, {"resource": "a", "shares": True}, True),
        ({"resource": "a", "shares": True}, {"resource": "a"}, False),
        ({"resource": "a"}, {"resource": "a", "shares": True}, False),
    ],
)
def test_two_slots_run_together_only_if_both_fit(first, second, together):
    scheduler, later = Scheduler(4), Slot(**{"rank": 0} | second)

    def enter():
        with scheduler.hold(later):
            pass

    with scheduler.hold(Slot(**{"rank": 0} | first)):
        entered = start(enter)
        eventually(lambda: entered.done() or (scheduler._waiting and not together))
    entered.result()
    assert later.crowded == together


def test_a_wide_slot_is_not_overtaken_but_one_that_waits_for_memory_is():
    scheduler, order = Scheduler(3), []

    def enter(name, slot):
        with scheduler.hold(slot):
            order.append(name)

    with scheduler.hold(Slot(0, gpu_memory=0.9)):
        futures = [start(lambda: enter("large", Slot(3, gpu_memory=0.9)))]
        eventually(lambda: scheduler._waiting)
        enter("small", Slot(4))
        futures.append(start(lambda: enter("wide", Slot(1, cores=3))))
        eventually(lambda: len(scheduler._waiting) == 2)
        futures.append(start(lambda: enter("narrow", Slot(2))))
        eventually(lambda: len(scheduler._waiting) == 3)
    [future.result() for future in futures]
    assert order[:2] == ["small", "wide"]


def test_an_error_is_raised_once_all_the_work_has_ended():
    done = []
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda n: done.append(1 / n), range(5))
    assert len(done) == 4
