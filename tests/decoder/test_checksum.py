import ctypes

from xxhash import xxh32_intdigest

from decoder import build
from decoder.content import Checksum
from suites import samples


def test_every_length_and_split_agrees_with_xxhash(host_build):
    checksum = Checksum(ctypes.CDLL(str(host_build / build.HOST_LIBRARY)))
    for size in range(70):
        data = memoryview(samples.noise(size))
        for cut in range(size + 1):
            for piece in (data[:cut], data[cut : cut + 3], data[cut + 3 :]):
                checksum.add(piece)
            assert checksum.finish() == xxh32_intdigest(data)
