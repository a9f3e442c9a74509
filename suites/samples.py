"""Seeded kinds of data, each of which leads a compressor to different sequences."""

import random

import numpy as np


def text(size):
    rng = random.Random(1)
    words = [bytes(rng.choices(b"etaoinshrdlucmfw", k=rng.randint(1, 11))) for _ in range(400)]
    picks = np.random.default_rng(1).zipf(1.2, size // 2 + 1) % len(words)
    return b" ".join(words[pick] for pick in picks)[:size]


def noise(size):
    return random.Random(2).randbytes(size)


def zeros(size):
    return bytes(size)


def column(size):
    return np.random.default_rng(3).zipf(1.5, size // 4 + 1).astype("<i4").tobytes()[:size]


def patchwork(size):
    """Long literals, long runs of every period, and copies from far back."""
    rng, data = random.Random(4), bytearray()
    while len(data) < size:
        data += rng.randbytes(rng.choice((3, 20, 300, 2000)))
        data += rng.randbytes(rng.randint(1, 70)) * rng.choice((2, 9, 200))
        start = max(len(data) - rng.randint(1, 65535), 0)
        data += data[start : start + rng.choice((8, 100, 5000))]
    return bytes(data[:size])


KINDS = {kind.__name__: kind for kind in (text, noise, zeros, column, patchwork)}
