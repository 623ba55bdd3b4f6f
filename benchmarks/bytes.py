"""The ops on bytes against hyperscan, ahocorasick_rs and the standard library, and their rates on a GPU."""

import base64
import importlib
import platform
import random
import re
import sysconfig
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, main, self_timed, wall_clock

from lanewise import ops

SIZES = {"cpu": 64 << 20, "cuda": 1 << 30}
SAMPLE_BYTES = 4 << 20
SCRIPTS = ["plain", "déjà", "größer", "привет", "κόσμος", "مرحبا", "नमस्ते", "你好世界", "こんにちは", "😀🚀"]


@cache
def sources():
    """Python's own library, ending in a line break so that no match spans two copies."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return b"".join(path.read_bytes() for path in paths)[: SAMPLE_BYTES - 1].ljust(SAMPLE_BYTES, b"\n")


@cache
def words():
    """1,000 of that text's words of 8 to 16 letters."""
    vocabulary = sorted({word for word in re.findall(rb"[A-Za-z]+", sources()) if 8 <= len(word) <= 16})
    return random.Random(0).sample(vocabulary, 1000)


@cache
def sample_matches():
    text, pairs = sources(), []
    for id, word in enumerate(words()):
        start = -1
        while (start := text.find(word, start + 1)) >= 0:
            pairs.append((start, id))
    return np.array(sorted(pairs)).T


def mixed_scripts():
    text = " ".join(random.Random(0).choices(SCRIPTS, k=SAMPLE_BYTES // 8)).encode()
    return text[:SAMPLE_BYTES].decode(errors="ignore").encode().ljust(SAMPLE_BYTES)


def repeated(sample, device):
    copies = SIZES[device] // len(sample)
    if device == "cpu":
        return sample * copies
    return torch.frombuffer(bytearray(sample), dtype=torch.uint8).cuda().repeat(copies)


def equal_to(expected):
    def check(result):
        found = result.cpu().numpy() if isinstance(result, torch.Tensor) else result
        assert np.array_equal(found, expected), "the result is wrong"

    return check


def race(ours, check, size, peers=None, rate=None):
    """`peers` gives each one's run, check and floor. `rate` is a floor in GB/s, which stands in as a peer.

    The clock is the host's, since each call waits for its result.
    """
    if rate:
        timed = Contender(lambda: wall_clock(ours, 5), lambda _: check(ours()), size)
        floor = Contender(lambda: size / rate / 1e9, lambda _: None, size)
        return Race({OURS: timed, f"{rate} GB/s": floor}, [Target([f"{rate} GB/s"], 1.0)], self_timed, 1, 5)
    contenders = {name: Contender(run, own_check, size) for name, (run, own_check, _) in peers.items()}
    targets = [Target([name], floor) for name, (_, _, floor) in peers.items()]
    return Race({OURS: Contender(ours, check, size), **contenders}, targets, calls=1, rounds=7)


def find(device):
    data, matcher, (starts, ids) = repeated(sources(), device), ops.Matcher(words()), sample_matches()
    copies = len(data) // SAMPLE_BYTES
    starts, ids = (starts + SAMPLE_BYTES * np.arange(copies)[:, None]).ravel(), np.tile(ids, copies)
    print(f"({len(starts):,} matches: one in {len(data) // len(starts)} bytes)")

    def check(result):
        equal_to(starts)(result[0])
        equal_to(ids)(result[1])

    if device == "cuda":
        return race(lambda: matcher.find(data), check, len(data), rate=100)
    hyperscan, ahocorasick_rs = map(importlib.import_module, ("hyperscan", "ahocorasick_rs"))
    database, automaton = hyperscan.Database(), ahocorasick_rs.BytesAhoCorasick(words())
    database.compile(words(), ids=list(range(len(words()))))

    def scan():
        found = []
        database.scan(data, lambda id, start, end, flags, context: found.append((end, id)))
        return found

    def check_number(found):
        assert len(found) == len(starts), f"{len(found)} matches"

    peers = {
        "hyperscan": (scan, check_number, 1.0),
        # Its binding makes a Python call for each match. This is its speed with none reported.
        "hyperscan, mute": (lambda: database.scan(data), lambda _: None, None),
        "ahocorasick_rs": (lambda: automaton.find_matches_as_indexes(data, overlapping=True), check_number, 5.0),
    }
    return race(lambda: matcher.find(data), check, len(data), peers)


def checksum(name, floor, device):
    data, ours, theirs = repeated(sources(), device), getattr(ops, name), getattr(zlib, name)
    expected = theirs(b"")
    for _ in range(len(data) // SAMPLE_BYTES):
        expected = theirs(sources(), expected)
    check = equal_to(expected)
    peers = {"zlib": (lambda: theirs(data), check, floor)}
    return race(lambda: ours(data), check, len(data), peers, 300 if device == "cuda" else None)


def utf8_validate(device):
    data = repeated(mixed_scripts(), device)
    peers = {"bytes.decode": (lambda: data.decode(), lambda _: None, 1.0)}
    return race(lambda: ops.utf8_validate(data), equal_to(-1), len(data), peers, 300 if device == "cuda" else None)


def line_starts(device):
    data = repeated(sources(), device)
    array = np.frombuffer(data, np.uint8) if device == "cpu" else data
    nonzero = np.flatnonzero if device == "cpu" else lambda mask: mask.nonzero()[:, 0]
    expected = np.append(0, torch.as_tensor(nonzero(array[:-1] == 10)).cpu().numpy() + 1)
    peers = {"nonzero": (lambda: nonzero(array[:-1] == 10) + 1, equal_to(expected[1:]), None)}
    return race(lambda: ops.line_starts(data), equal_to(expected), len(data), peers)


def base64_decode():
    plain = repeated(sources(), "cpu")
    text, check = base64.encodebytes(plain), lambda result: equal_to(True)(bytes(result) == plain)
    return race(
        lambda: ops.base64_decode(text), check, len(text), {"base64": (lambda: base64.b64decode(text), check, None)}
    )


BUILDERS = {
    "find": find,
    "crc32": partial(checksum, "crc32", 0.5),
    "adler32": partial(checksum, "adler32", None),
    "utf8_validate": utf8_validate,
    "line_starts": line_starts,
}
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
RACES = {f"{device}/{name}": partial(build, device) for device in DEVICES for name, build in BUILDERS.items()}
RACES["cpu/base64_decode"] = base64_decode

if __name__ == "__main__":
    main(RACES, lambda: torch.cuda.get_device_name() if "cuda" in DEVICES else platform.machine())
