import os

import pytest

from suites.decoders import in_small_waves, whole

VARIANT = os.environ.get("DECODER_VARIANT", "host")


@pytest.fixture(scope="session")
def decoders():
    with whole(VARIANT) as decoder, in_small_waves(VARIANT) as waves:
        yield decoder, waves


def lent(decoder):
    """A ring keeps its buffers. A test that inherits none can be checked, or reused, without the others."""
    yield decoder
    for slot in decoder.slots:
        slot.close()


@pytest.fixture
def decoder(decoders):
    yield from lent(decoders[0])


@pytest.fixture
def waves(decoders):
    yield from lent(decoders[1])
