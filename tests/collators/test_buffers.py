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


def test_a_batchs_small_tensors_do_not_crowd_out_its_large_ones():
    allocate, made = counting()
    for _ in range(3):
        held = [allocate((size,), BYTE) for _ in range(4) for size in (1 << 16, 3 << 20, 100 << 20)]
        del held
    assert len(made) == 12


def test_a_block_makes_way_only_for_a_larger_one_of_its_kind():
    allocate, made = counting()
    for size in (8 << 20, 1 << 16, 12 << 20, 1 << 16):
        allocate((size,), BYTE)
    held = [allocate((8 << 20,), BYTE) for _ in range(2)]
    assert made == [8 << 20, 1 << 16, 12 << 20, held[1].size]
