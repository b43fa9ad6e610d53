"""Finding near-equal fingerprints in time that is linear in their number, however many are alike."""

import numpy as np
import xxhash

NO_MATCH = -1
# Of 256 bits. Unrelated recordings differ in 128 +- 8, and one that went through Opus at 12 kbit/s in about 47.
_MAX_DIFFERENT = 64
_MAX_IN_ONE_WORD = 23
_ROUNDS = 96
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def find_matches(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Find, for each query, the position of a known fingerprint near it.

    Both are uint64, shaped (4, rows). This is locality-sensitive hashing: each round hashes the known ones by a few of
    their bits, one to a slot, and compares each query with its slot.
    """
    matches = np.full(queries.shape[1], NO_MATCH)
    if not known.shape[1]:
        return matches
    bits = max(8, known.shape[1].bit_length() + 1)
    slots, positions = np.zeros(2 << bits, np.int32), np.arange(known.shape[1], dtype=np.int32)
    for turn in range(_ROUNDS):
        word, other = turn % 4, (turn + 1 + turn // 4 % 3) % 4
        order = sorted(range(64), key=lambda bit: xxhash.xxh3_64_intdigest(bytes([turn, bit])))
        chosen = sum(1 << bit for bit in order[:bits])
        # A slot that is left from an earlier round only costs a comparison that fails.
        # The last to be filed keeps a slot, so the order alternates.
        step = 1 if turn // 4 % 2 else -1
        slots[_slots_of(known[word], chosen, bits)[::step]] = positions[::step]
        found = slots[_slots_of(queries[word], chosen, bits)]
        is_close = np.bitwise_count(queries[other] ^ known[other][found]) <= _MAX_IN_ONE_WORD
        close = np.flatnonzero(is_close & (matches == NO_MATCH))
        close = close[np.bitwise_count(queries[:, close] ^ known[:, found[close]]).sum(axis=0) <= _MAX_DIFFERENT]
        matches[close] = found[close]
    return matches


def _slots_of(words: np.ndarray, chosen: int, bits: int) -> np.ndarray:
    mixed = words & np.uint64(chosen)
    mixed *= _MIXER
    mixed >>= np.uint64(63 - bits)
    return mixed.view(np.int64)
