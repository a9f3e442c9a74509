import pytest
from xxhash import xxh32_intdigest

from decoder.buffer import Buffer
from decoder.content import Checksum
from decoder.devices import HostQueue, copy_on_host
from suites import samples


@pytest.fixture
def queue(host_build, monkeypatch):
    monkeypatch.setenv("GPUGATE_BUILD", str(host_build))
    return HostQueue()


def test_the_checksum_of_every_length_and_split_agrees_with_xxhash(queue):
    checksum = Checksum(queue.library)
    for size in range(70):
        data = memoryview(samples.noise(size))
        for cut in range(size + 1):
            for piece in (data[:cut], data[cut : cut + 3], data[cut + 3 :]):
                checksum.add(piece)
            assert checksum.finish() == xxh32_intdigest(data)


@pytest.mark.parametrize("size", [0, 1, 2 << 20, (2 << 20) + 1, 8 << 20, (9 << 20) + 3])
def test_a_copy_over_threads_writes_its_range_and_no_more(queue, size):
    data, output = samples.noise(size), bytearray(size + 2)
    with Buffer(data).lock() as source, Buffer(output).lock(write=True) as target:
        copy_on_host(queue, target[1:-1], source)
        with pytest.raises(ValueError, match="cannot copy"):
            copy_on_host(queue, target, source)
    assert output == b"\0" + data + b"\0"
