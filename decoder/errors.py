"""Why an input is refused, and why a variant cannot run."""

from enum import Enum


class Reason(Enum):
    TRUNCATED = "the input is cut short"
    BAD_MAGIC = "not an LZ4 frame"
    TRAILING_BYTES = "trailing bytes after the last frame are not a frame"
    VERSION = "unknown frame version"
    RESERVED_BIT = "a reserved bit of the frame header is set"
    BLOCK_MAXIMUM = "unknown code for the block maximum size"
    HEADER_CHECKSUM = "the header checksum does not match"
    DICTIONARY = "the frame needs a dictionary, which this decoder does not support"
    BLOCK_SIZE = "the block size is not one that this frame allows"
    BLOCK_CHECKSUM = "the block checksum does not match"
    SEQUENCE_CUT_SHORT = "the block ends inside a sequence"
    LITERALS_PAST_END = "literals run past the end of the block"
    ZERO_OFFSET = "a match has offset 0"
    OFFSET_TOO_FAR = "a match offset reaches before the start of the data: it is damaged or needs a dictionary"
    BLOCK_TOO_LARGE = "the block decodes to more than the frame's block maximum"
    BAD_BLOCK_END = "the block's last match is too close to its end"
    CONTENT_SIZE = "the content size does not match"
    CONTENT_CHECKSUM = "the content checksum does not match"
    OUTPUT_LIMIT = "the output would pass the limit"


class FrameError(ValueError):
    """The input is refused. `offset` is where in it the field or sequence at fault starts."""

    def __init__(self, reason: Reason, offset: int, detail: str = "") -> None:
        super().__init__(reason, offset, detail)
        self.reason, self.offset, self.detail = reason, offset, detail

    def __str__(self) -> str:
        return f"{self.reason.value}{f' ({self.detail})' if self.detail else ''}, at byte offset {self.offset}"


class UnavailableError(RuntimeError):
    """The variant cannot run here: it is not built, or has no GPU."""
