"""Each way that an input can be wrong, with the reason and the offset that must be reported."""

from typing import NamedTuple

from decoder.errors import Reason
from suites.craft import Stored, ending, flipped, frame, legacy, run_of, sealed, sequence, skippable, word


class Case(NamedTuple):
    data: bytes
    reason: Reason
    offset: int
    liblz4_may_accept: bool = False


HELLO = Stored(b"hello")
GOOD = frame(HELLO)
CHECKED = frame(HELLO, block_checksums=True, checksum_of=b"hello")

CONTAINERS = {
    "empty": Case(b"", Reason.TRUNCATED, 0),
    "not-lz4": Case(b"\x1f\x8b\x08\x00 gzip", Reason.BAD_MAGIC, 0),
    "short-and-not-lz4": Case(b"hi", Reason.BAD_MAGIC, 0),
    "magic-past-skippable": Case(word(0x184D2A60) + word(0), Reason.BAD_MAGIC, 0),
    "version-0": Case(sealed(b"\x20\x40") + word(0), Reason.VERSION, 4),
    "version-2": Case(sealed(b"\xa0\x40") + word(0), Reason.VERSION, 4),
    "reserved-flag": Case(sealed(b"\x62\x40") + word(0), Reason.RESERVED_BIT, 4),
    "reserved-high": Case(sealed(b"\x60\xc0") + word(0), Reason.RESERVED_BIT, 5),
    "reserved-low": Case(sealed(b"\x60\x41") + word(0), Reason.RESERVED_BIT, 5),
    "block-maximum-3": Case(frame(size_code=3), Reason.BLOCK_MAXIMUM, 5),
    "header-checksum": Case(flipped(GOOD, 6), Reason.HEADER_CHECKSUM, 6),
    "dictionary": Case(frame(HELLO, dictionary=7), Reason.DICTIONARY, 6, True),
    "stored-over-maximum": Case(frame(Stored(bytes(65537))), Reason.BLOCK_SIZE, 7),
    "block-claims-2-gb": Case(frame()[:7] + word(0x7FFFFFFF), Reason.BLOCK_SIZE, 7),
    "block-claims-4-mb": Case(frame(size_code=7)[:7] + word(4 << 20) + b"x", Reason.TRUNCATED, 11),
    "block-checksum": Case(flipped(CHECKED, 12), Reason.BLOCK_CHECKSUM, 16),
    "empty-block-checksum": Case(flipped(frame(Stored(b""), block_checksums=True), 11), Reason.BLOCK_CHECKSUM, 11),
    "no-end-mark": Case(GOOD[:-4], Reason.TRUNCATED, 16),
    "size-claims-exabytes": Case(frame(HELLO, size=2**64 - 1), Reason.OUTPUT_LIMIT, 6),
    "skippable-claims-4-gb": Case(word(0x184D2A50) + word(0xFFFFFFFF) + b"x", Reason.TRUNCATED, 8),
    "trailing-byte": Case(GOOD + b"\n", Reason.TRAILING_BYTES, 20),
    "trailing-zeros": Case(GOOD + bytes(8), Reason.TRAILING_BYTES, 20),
    "junk-between-frames": Case(GOOD + b"junk" + GOOD, Reason.TRAILING_BYTES, 20),
    "junk-after-skippable": Case(skippable(b"ab") + b"junk", Reason.TRAILING_BYTES, 10),
    "second-frame-cut": Case(GOOD + GOOD[:2], Reason.TRUNCATED, 20),
    "legacy-block-cut": Case(legacy(ending())[:-1], Reason.TRUNCATED, 8),
    "legacy-size-cut": Case(legacy(ending(b"a")) + b"\x02\x00", Reason.TRUNCATED, 10),
    "legacy-empty-block": Case(legacy(b""), Reason.BLOCK_SIZE, 4),
    "legacy-junk": Case(legacy(ending(b"a")) + b"junk", Reason.TRAILING_BYTES, 10),
}

CONTENTS = {
    "content-checksum": Case(flipped(CHECKED, -1), Reason.CONTENT_CHECKSUM, 24),
    "second-content-checksum": Case(CHECKED + flipped(CHECKED, -1), Reason.CONTENT_CHECKSUM, 52),
    "empty-content-checksum": Case(frame(checksum_of=b"x"), Reason.CONTENT_CHECKSUM, 11),
    "size-too-small": Case(frame(HELLO, size=4), Reason.CONTENT_SIZE, 6),
    "size-too-large": Case(frame(HELLO, size=6), Reason.CONTENT_SIZE, 6),
    "size-claims-1-gb": Case(frame(HELLO, size=1 << 30), Reason.CONTENT_SIZE, 6),
    "size-with-no-blocks": Case(frame(size=1), Reason.CONTENT_SIZE, 6),
    "size-0-with-content": Case(frame(HELLO, size=0), Reason.CONTENT_SIZE, 6, True),
}


def in_block(sound, rest, reason, liblz4_may_accept=False):
    return Case(frame(sound + rest), reason, 11 + len(sound), liblz4_may_accept)


def sequence_faults(sound, produced):
    """Faults in the sequence after `sound`, which yields `produced` bytes."""
    tail = sequence(b"q", 1, 4) * 3 + ending()
    return {
        "literal-length-cut": in_block(sound, b"\xf0", Reason.SEQUENCE_CUT_SHORT),
        "long-literal-length-cut": in_block(sound, b"\xf0" + b"\xff" * 64, Reason.SEQUENCE_CUT_SHORT),
        "literals-one-short": in_block(sound, ending()[:-1], Reason.LITERALS_PAST_END),
        "literals-far-short": in_block(sound, ending(bytes(9000))[:60], Reason.LITERALS_PAST_END),
        "offset-cut": in_block(sound, sequence(b"abc", 1, 4)[:-1], Reason.SEQUENCE_CUT_SHORT),
        "match-length-cut": in_block(sound, sequence(b"abc", 1, 19)[:-1], Reason.SEQUENCE_CUT_SHORT),
        "long-match-length-cut": in_block(sound, sequence(b"abc", 1, 9000)[:-1], Reason.SEQUENCE_CUT_SHORT),
        "zero-offset": in_block(sound, sequence(b"abc", 0, 4) + tail, Reason.ZERO_OFFSET, True),
        "offset-one-too-far": in_block(sound, sequence(b"abc", produced + 4, 4) + tail, Reason.OFFSET_TOO_FAR),
        "long-match-too-far": in_block(sound, sequence(b"abc", produced + 4, 999) + tail, Reason.OFFSET_TOO_FAR),
        "offset-65535": in_block(sound, sequence(b"abc", 65535, 4) + tail, Reason.OFFSET_TOO_FAR),
        "ends-in-match": in_block(sound, sequence(b"abc", 1, 20), Reason.BAD_BLOCK_END),
        "four-last-literals": in_block(sound + sequence(b"a", 1, 20), ending(b"1234"), Reason.BAD_BLOCK_END, True),
        "last-match-at-11": in_block(sound + sequence(b"a", 1, 6), ending(b"12345"), Reason.BAD_BLOCK_END, True),
        "match-over-maximum": in_block(sound, sequence(b"a", 1, 65536 - produced) + tail, Reason.BLOCK_TOO_LARGE),
        "literals-over-maximum": in_block(
            sound + sequence(b"a", 1, 65530 - produced), ending(b"123456"), Reason.BLOCK_TOO_LARGE
        ),
        "short-match-over-maximum": in_block(sound + sequence(b"a", 1, 65531 - produced), tail, Reason.BLOCK_TOO_LARGE),
    }


REACH_5, REACH_6 = (sequence(b"", offset, 4) + ending() for offset in (5, 6))

BLOCKS = {
    **{f"first-{name}": case for name, case in sequence_faults(b"", 0).items()},
    **{f"late-{name}": case for name, case in sequence_faults(sequence(b"ab", 2, 5) * 40, 280).items()},
    "independent-reaches-back": Case(frame(HELLO, REACH_5), Reason.OFFSET_TOO_FAR, 20),
    "linked-reaches-too-far": Case(frame(HELLO, REACH_6, HELLO, linked=True), Reason.OFFSET_TOO_FAR, 20),
    "linked-reaches-earlier-frame": Case(GOOD + frame(REACH_5, linked=True), Reason.OFFSET_TOO_FAR, 31),
    "second-linked-reaches-earlier-frame": Case(GOOD + frame(HELLO, REACH_6, linked=True), Reason.OFFSET_TOO_FAR, 40),
    "legacy-reaches-back": Case(legacy(ending(b"hello"), REACH_5), Reason.OFFSET_TOO_FAR, 18),
    "legacy-over-maximum": Case(legacy(run_of(9 << 20)), Reason.BLOCK_TOO_LARGE, 8),
}

CASES = CONTAINERS | CONTENTS | BLOCKS
