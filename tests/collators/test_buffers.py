import numpy as np

from shardline.collators import buffers

BYTE = np.dtype(np.uint8)


def counting():
    made = []
    return buffers.Buffers(64, lambda size: made.append(size) or np.empty(size, BYTE)), made


def test_a_block_is_reused_only_when_its_last_view_is_gone():
    allocate, made = counting()
    view = memoryview(allocate((4, 1 << 16), BYTE)[1].view(np.int32))
    other = allocate((4, 1 << 16), BYTE)
    assert not np.shares_memory(view, other)
    del view
    allocate((3, 1 << 16), BYTE)
    assert len(made) == 2


def test_spare_memory_is_bounded_in_bytes():
    allocate, made = counting()
    for _ in range(2):
        held = [allocate((64 << 20,), BYTE) for _ in range(20)]
        del held
    assert len(made) == 20 + 12
