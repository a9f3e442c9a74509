"""What liblz4 compresses comes back byte for byte. Tests with `small` in their name are quick enough for racecheck."""

import itertools

import lz4.block
import lz4.frame
import pytest

from suites import craft, samples

BLOCK_CODES = {"64K": 4, "256K": 5, "1M": 6, "4M": 7}
FLAGS = ("block_linked", "block_checksum", "content_checksum", "store_size")
LINKING = pytest.mark.parametrize("linked", [False, True], ids=["independent", "linked"])


@pytest.mark.parametrize("level", [-5, 0, 9])
@pytest.mark.parametrize("kind", samples.KINDS)
def test_small_kinds_and_levels(decoder, kind, level):
    data = samples.KINDS[kind](3000)
    assert decoder.decode(lz4.frame.compress(data, compression_level=level)) == data


@pytest.mark.parametrize("flags", ["".join(bits) for bits in itertools.product("01", repeat=len(FLAGS))])
def test_flags(decoder, flags):
    data = samples.patchwork(140_000)
    options = {name: bit == "1" for name, bit in zip(FLAGS, flags, strict=True)}
    assert decoder.decode(lz4.frame.compress(data, **options)) == data


@LINKING
@pytest.mark.parametrize("level", [0, 12])
@pytest.mark.parametrize("kind", samples.KINDS)
def test_kinds_across_blocks(decoder, kind, level, linked):
    data = samples.KINDS[kind](80_000)
    assert decoder.decode(lz4.frame.compress(data, compression_level=level, block_linked=linked)) == data


@LINKING
@pytest.mark.parametrize("name", BLOCK_CODES)
def test_block_sizes(decoder, name, linked):
    code = BLOCK_CODES[name]
    data = (samples.patchwork(50_000) * 90)[: (1 << 8 + 2 * code) + 777]
    assert decoder.decode(lz4.frame.compress(data, block_size=code, block_linked=linked, content_checksum=True)) == data


@pytest.mark.parametrize("size", [0, 1, 4, 5, 12, 13, 14, 15, 16, 31, 32, 33, 127, 128, 129, 270, 1023, 1024, 1025])
def test_small_edge_lengths(decoder, size):
    pieces = [kind(size) for kind in samples.KINDS.values()]
    frames = b"".join(lz4.frame.compress(piece, content_checksum=True) for piece in pieces)
    assert decoder.decode(frames) == b"".join(pieces)


@pytest.mark.parametrize("size", [65535, 65536, 65537, 131072])
@pytest.mark.parametrize("kind", ["noise", "zeros", "patchwork"])
def test_lengths_around_a_block(decoder, kind, size):
    data = samples.KINDS[kind](size)
    assert decoder.decode(lz4.frame.compress(data, block_linked=False)) == data


@LINKING
def test_small_flushed_blocks(waves, linked):
    data = samples.text(4000)
    with lz4.frame.LZ4FrameCompressor(block_linked=linked, auto_flush=True, content_checksum=True) as compressor:
        parts = [compressor.begin(), *(compressor.compress(data[at : at + 333]) for at in range(0, 4000, 333))]
        assert waves.decode(b"".join(parts) + compressor.flush()) == data


@LINKING
def test_more_waves_than_slots(waves, linked):
    data = samples.patchwork(700_000)
    assert waves.decode(lz4.frame.compress(data, block_linked=linked, content_checksum=True)) == data


def test_full_legacy_block(decoder):
    pieces = [(samples.patchwork(1 << 15) * 256), b"and a short one"]
    frame = craft.legacy(*(lz4.block.compress(piece, store_size=False) for piece in pieces))
    assert decoder.decode(frame) == b"".join(pieces)
