"""liblz4's answer for a whole input. Python's binding reads one frame, so the frames are walked as `lz4 -d` does."""

import lz4.block
import lz4.frame

LEGACY_BLOCK = 8 << 20
LEGACY_BOUND = LEGACY_BLOCK + LEGACY_BLOCK // 255 + 16


def decode(data):
    """The output, or None if the input is refused."""
    parts = []
    try:
        while data or not parts:
            output, data = _first_frame(data)
            parts.append(output)
    except (EOFError, RuntimeError, lz4.block.LZ4BlockError):
        return None
    return b"".join(parts)


def _take(data, size):
    if size > len(data):
        raise EOFError
    return data[:size], data[size:]


def _word(data):
    word, rest = _take(data, 4)
    return int.from_bytes(word, "little"), rest


def _first_frame(data):
    magic, rest = _word(data)
    if magic >> 4 == 0x184D2A5:
        size, rest = _word(rest)
        return b"", _take(rest, size)[1]
    if magic == 0x184C2102:
        output = b""
        while rest and (size := _word(rest)[0]) <= LEGACY_BOUND:
            block, rest = _take(rest[4:], size)
            output += lz4.block.decompress(block, uncompressed_size=LEGACY_BLOCK)
        return output, rest
    output, read, ended = lz4.frame.decompress_chunk(lz4.frame.create_decompression_context(), data)
    if not ended:
        raise EOFError
    return output, data[read:]
