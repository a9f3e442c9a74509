"""Every malformed or cut input is refused with its reason and offset."""

import pytest

from decoder.errors import FrameError, Reason
from suites import liblz4, malformed
from suites.craft import Stored, ending, flipped, frame, skippable

CONTENT = b"hellothe last literals"
FULL = frame(Stored(b"hello"), ending(), block_checksums=True, size=len(CONTENT), checksum_of=CONTENT)
FIELD_STARTS = [0, 4, 5, 6, 14, 15, 19, 24, 28, 32, 51, 55, 59]


def refusal(decoder, data):
    with pytest.raises(FrameError) as raised:
        decoder.decode(data)
    return raised.value


@pytest.mark.parametrize("name", malformed.CASES)
def test_reason_and_offset(decoder, allocations, name):
    case = malformed.CASES[name]
    error = refusal(decoder, case.data)
    assert (error.reason, error.offset) == (case.reason, case.offset)
    assert case.reason.value in str(error)
    assert f"byte offset {case.offset}" in str(error)
    assert max(allocations, default=0) <= 2 * len(case.data) + 256
    assert decoder.decode(FULL) == CONTENT


@pytest.mark.parametrize("name", malformed.CONTAINERS)
def test_a_bad_container_is_refused_before_any_allocation(whole, allocations, name):
    refusal(whole, malformed.CASES[name].data)
    assert allocations == []


@pytest.mark.parametrize("name", [name for name, case in malformed.CASES.items() if not case.liblz4_may_accept])
def test_liblz4_refuses_it_too(name):
    assert liblz4.decode(malformed.CASES[name].data) is None


def test_every_reason_has_a_case():
    assert {case.reason for case in malformed.CASES.values()} == set(Reason)


@pytest.mark.parametrize("before", [b"", FULL, skippable(b"note")], ids=["alone", "after-frame", "after-skippable"])
def test_every_cut_names_the_field_that_it_falls_in(decoder, before):
    for size in range(1, len(FULL)):
        error = refusal(decoder, before + FULL[:size])
        field = max(start for start in FIELD_STARTS if start <= size)
        assert (error.reason, error.offset) == (Reason.TRUNCATED, len(before) + field)


def test_a_flipped_bit_in_any_byte_of_a_checksummed_frame_is_refused(decoder):
    for at in range(len(FULL)):
        assert refusal(decoder, flipped(FULL, at)).offset <= len(FULL)
