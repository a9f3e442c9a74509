"""Decoding between Buffers in each kind of memory. On `host`, every kind is the heap."""

import lz4.frame
import pytest

from decoder.buffer import Buffer, Memory
from decoder.errors import FrameError, Reason
from suites import craft, samples

DATA = samples.patchwork(300_000)
FRAME = lz4.frame.compress(DATA, content_checksum=True, store_size=False)


def copy(decoder, target, source):
    queue = decoder.slots[0].queue
    with target.lock(write=True) as to, source.lock() as read:
        queue.copy(to, read)
        queue.wait()


@pytest.mark.parametrize("checksum", [False, True], ids=["unchecked", "checked"])
@pytest.mark.parametrize("memory", Memory, ids=lambda memory: memory.value)
def test_source_and_target_in(waves, memory, checksum):
    frame = lz4.frame.compress(DATA, content_checksum=checksum)
    source, target = (waves.slots[0].queue.allocate(len(data), memory) for data in (frame, DATA))
    copy(waves, source, Buffer(frame))
    assert waves.decode_into(source, target) == len(DATA)
    output = bytearray(len(DATA))
    copy(waves, Buffer(output), target)
    source.close()
    target.close()
    assert output == DATA


def test_the_rest_of_a_larger_target_is_untouched(waves):
    target = bytearray(b"?" * (len(DATA) + 9))
    assert waves.decode_into(FRAME, target) == len(DATA)
    assert target == DATA + b"?" * 9


def test_a_target_one_byte_short_is_refused(waves):
    with pytest.raises(FrameError) as refusal:
        waves.decode_into(FRAME, bytearray(len(DATA) - 1))
    assert refusal.value.reason is Reason.OUTPUT_LIMIT


@pytest.mark.parametrize("bad", [0, 2, 7])
def test_usable_after_an_error_in_mid_stream(waves, bad):
    blocks = [craft.run_of(65536)] * 8
    blocks[bad] = craft.sequence(b"a", 0, 4) + craft.ending()
    with pytest.raises(FrameError) as refusal:
        waves.decode(craft.frame(*blocks, linked=True))
    assert (refusal.value.reason, refusal.value.offset) == (Reason.ZERO_OFFSET, 11 + bad * (4 + len(blocks[1])))
    assert waves.decode(FRAME) == DATA


def test_usable_after_the_writer_fails(waves):
    def full_disk(_):
        raise OSError("no space left")

    with pytest.raises(OSError, match="no space left"):
        waves.stream(FRAME, full_disk)
    assert waves.decode(FRAME) == DATA
