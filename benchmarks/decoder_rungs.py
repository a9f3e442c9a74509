"""The command for `gpugate compare`: prints the seconds that DECODER_VARIANT takes, by block size, as JSON.

Each sample decodes 212 MB of source text from pageable memory into a ready pageable buffer, content checksum included.
That checksum hides most of `wave`'s own time, so `--no-checksum` leaves it out. Name rungs to time only those.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import decoder_data as data
from decoder.variants import open_decoder

KIND = "source text"
RUNGS = ("64K", "256K", "1M")
WARM_UP, RUNS = 3, 30


def main() -> None:
    checksum = "--no-checksum" not in sys.argv
    expected, output, samples = data.content(KIND), bytearray(data.TOTAL), {}
    with open_decoder(os.environ["DECODER_VARIANT"]) as decoder:
        for rung in [rung for rung in RUNGS if rung in sys.argv] or RUNGS:
            decode_into = partial(decoder.decode_into, data.frame(KIND, rung, checksum=checksum))
            data.verify(decode_into, output, expected)
            samples[rung] = data.seconds(partial(decode_into, output), WARM_UP, RUNS)
    print(json.dumps(samples))


if __name__ == "__main__":
    main()
