import pytest

from decoder.buffer import Memory
from decoder.devices import HostQueue
from decoder.pipeline import Decoder
from decoder.slot import Slot
from suites.decoders import in_small_waves


@pytest.fixture
def allocations():
    """The size of each buffer that the decoders below ask for."""
    return []


@pytest.fixture
def watched_queue(allocations):
    class WatchedQueue(HostQueue):
        def allocate(self, size, memory):
            allocations.append(size)
            return super().allocate(size, memory)

    return WatchedQueue


@pytest.fixture
def whole(watched_queue):
    with Decoder([Slot(watched_queue(), Memory.HOST)]) as opened:
        yield opened


@pytest.fixture
def waves(watched_queue):
    with in_small_waves("host", watched_queue) as opened:
        yield opened


@pytest.fixture(params=["whole", "waves"])
def decoder(request):
    return request.getfixturevalue(request.param)
