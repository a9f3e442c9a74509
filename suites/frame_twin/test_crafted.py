"""Sound frames that a compressor seldom writes, and unsound ones, each put to liblz4 too."""

import pytest

from decoder.errors import FrameError
from suites import fuzz, liblz4, malformed, samples
from suites.craft import Stored, ending, frame, legacy, run_of, sequence, skippable

NOISE = samples.noise(65536)
HELLO = frame(Stored(b"hello"), checksum_of=b"hello", size=5)
BACK_5 = sequence(b"", 5, 9) + ending()

SMALL = {
    "no-blocks": frame(checksum_of=b"", size=0),
    "empty-stored-blocks": frame(Stored(b""), Stored(b"a"), Stored(b""), ending(), Stored(b""), block_checksums=True),
    "empty-compressed-block": frame(ending(b"")),
    "empty-blocks-in-a-chain": frame(Stored(b""), Stored(b"hello"), ending(b""), Stored(b""), BACK_5, linked=True),
    "match-over-many-blocks": frame(*(Stored(bytes([byte])) for byte in b"hello"), BACK_5, linked=True),
    "long-match-into-stored": frame(Stored(NOISE[:99]), sequence(b"", 98, 400) + ending(), linked=True),
    "match-nibble-in-last-token": frame(b"\x3fabc"),
    "tightest-end": frame(sequence(b"a", 1, 7) + ending(b"12345"), sequence(b"a", 1, 4) + ending(b"12345678")),
    "densest-sequences": frame(sequence(b"abcd", 4, 4) + sequence(b"", 3, 4) * 200 + ending()),
    "longest-short-sequences": frame(sequence(NOISE[:269], 200, 273) * 5 + ending()),
    "short-after-long": frame((sequence(NOISE[:300], 7, 300) + sequence(b"", 45, 40) * 2) * 3 + ending()),
    "skippable-alone": skippable(b"note"),
    "skippable-everywhere": skippable(b"") + HELLO + skippable(HELLO, 15) + HELLO + skippable(b"end", 7),
    "concatenated": HELLO + frame() + frame(Stored(b"world"), BACK_5, linked=True, size_code=7) + HELLO,
    "legacy-alone": legacy(),
    "legacy-among-others": legacy(ending(), run_of(99)) + legacy(ending()) + HELLO + legacy(ending()) + skippable(b""),
}
LARGE = {
    "farthest-match": frame(Stored(NOISE), sequence(b"", 65535, 9) + sequence(b"", 65535, 999) + ending(), linked=True),
    "history-of-several-waves": frame(
        *(Stored(NOISE[at : at + 9000]) for at in range(0, 65536, 9000)),
        sequence(b"", 65535, 65000) + ending(),
        linked=True,
    ),
    "fullest-block": frame(run_of(65536), Stored(NOISE)),
    "every-period": frame(
        *(sequence(NOISE[:period], period, length) + ending() for period in range(1, 140) for length in (273, 600))
    ),
    "every-literal-length": frame(
        *(
            sequence(NOISE[:length], 1, 4) + sequence(b"", 2, 4) + ending(NOISE[: length + 7])
            for length in range(1, 290)
        )
    ),
    "every-match-length": frame(b"".join(sequence(NOISE[n : n + 3], n - 3, n) for n in range(4, 300)) + ending()),
    "many-tiny-blocks": frame(*(ending(NOISE[at : at + 2]) for at in range(1500)), size_code=7),
}


def agree(data, *decoders):
    expected = liblz4.decode(data)
    assert expected is not None
    for decoder in decoders:
        assert decoder.decode(data) == expected


@pytest.mark.parametrize("name", SMALL)
def test_small_sound_frames(decoder, name):
    agree(SMALL[name], decoder)


@pytest.mark.parametrize("name", LARGE)
def test_large_sound_frames(decoder, waves, name):
    agree(LARGE[name], decoder, waves)


@pytest.mark.parametrize("name", [*malformed.BLOCKS, *malformed.CONTENTS])
def test_small_unsound_frames(decoder, name):
    case = malformed.CASES[name]
    with pytest.raises(FrameError) as refusal:
        decoder.decode(case.data)
    assert (refusal.value.reason, refusal.value.offset) == (case.reason, case.offset)


def test_small_mutated_frames(decoder):
    outcomes = {fuzz.compare(decoder, number).split()[0] for number in range(16)}
    assert outcomes == {"accepted", "refused"}


@pytest.mark.parametrize("first", range(100, 500, 50))
def test_mutated_frames(decoder, waves, first):
    outcomes = {
        fuzz.compare(decoder if number % 4 else waves, number).split()[0] for number in range(first, first + 50)
    }
    assert outcomes == {"accepted", "refused"}
