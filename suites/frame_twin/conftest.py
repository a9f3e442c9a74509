import os

import pytest

from suites.decoders import in_small_waves, whole

VARIANT = os.environ.get("DECODER_VARIANT", "host")


@pytest.fixture(scope="session")
def decoder():
    with whole(VARIANT) as opened:
        yield opened


@pytest.fixture(scope="session")
def waves():
    with in_small_waves(VARIANT) as opened:
        yield opened
