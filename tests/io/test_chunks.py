import pickle
from collections import Counter

import numpy as np
import pytest

from graphseg.io import chunks
from graphseg.io.chunks import ChunkCache

SHAPE = (3, 11, 13)


@pytest.mark.parametrize("chunk", [(1, 11, 13), (2, 4, 5), (3, 20, 1)])
@pytest.mark.parametrize("masked", [False, True])
def test_any_part_is_that_of_the_array(rng, chunk, masked):
    array = rng.integers(0, 50, SHAPE)
    array = np.ma.masked_equal(array, 7) if masked else array
    read = pickle.loads(pickle.dumps(ChunkCache(array.__getitem__, SHAPE, chunk, 8)))
    for _ in range(100):
        starts = rng.integers(0, SHAPE)
        box = tuple(map(slice, starts, starts + rng.integers(1, 9, 3)))
        for key in box, (int(starts[0]), *box[1:]), (slice(None), *box[1:]):
            assert read(key).tolist() == array[key].tolist()


@pytest.mark.parametrize(("room", "most"), [(2**20, 1), (0, 9)])
def test_overlapping_tiles_decode_a_chunk_once_if_there_is_room(monkeypatch, room, most):
    def fetch(key):
        decoded.update(np.unique(numbers[key]).tolist())
        return numbers[key]

    monkeypatch.setattr(chunks, "CACHE_BYTES", room)
    numbers, decoded = np.kron(np.arange(9).reshape(3, 3), np.ones((8, 8), int)), Counter()
    read = ChunkCache(fetch, numbers.shape, (8, 8), 8)
    for y, x in 8 * np.argwhere(np.ones((3, 3))):
        read(np.s_[max(y - 1, 0) : y + 9, max(x - 1, 0) : x + 9])
    assert max(decoded.values()) == most
