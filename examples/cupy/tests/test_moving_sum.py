import numpy as np
import pytest
from moving_sum import moving_sum


@pytest.mark.parametrize("count", [1, 256, 1000])
def test_agrees_with_numpy(count):
    values = np.arange(count, dtype=np.int32) ** 2 % 97
    assert moving_sum(values).get().tolist() == np.convolve(values, [1, 1])[:count].tolist()


def test_a_long_input():
    sums = moving_sum(np.ones(1 << 24, dtype=np.int32)).get()
    assert sums[0] == 1
    assert (sums[1:] == 2).all()
