"""Views of an immutable array, against torch's own strides."""

import collections
import random
import sys

import numpy as np
import pytest
import torch

from pyboost.dispatcher.arrays.box import Box
from pyboost.dispatcher.arrays.moves import Layout, Moves


class Counting(Moves):
    """NumPy, with arrays that cannot be written, and a count of the functions that were called."""

    def __init__(self):
        self.calls = collections.Counter()
        self.dtypes = {torch.int64: np.int64, torch.float64: np.float64, torch.bool: np.bool_}

    @property
    def namespace(self):
        self.calls[sys._getframe(1).f_code.co_name] += 1
        return np

    def upload(self, values):
        (array := values.numpy()).setflags(write=False)
        return array

    def download(self, array):
        return torch.from_numpy(np.array(array))


def layout_of(view):
    return Layout(tuple(view.shape), view.stride(), view.storage_offset())


def box_of(whole):
    box = Box(Counting(), whole.nbytes)
    box.store(whole.dtype, layout_of(whole), box.runtime.upload(whole.clone()))
    return box


def contents(box):
    return box.read(0, box.nbytes).view(torch.int64).tolist()


def random_view(x, rng):
    for _ in range(rng.randrange(5)):
        axis = rng.randrange(x.dim()) if x.dim() else None
        if axis is None or rng.random() < 0.15:
            x = x[None]
            continue
        start, step = rng.randrange(x.shape[axis]), rng.randint(1, 3)
        x = rng.choice(
            [
                x.movedim(axis, 0),
                x.select(axis, start),
                x.movedim(axis, 0)[start::step],
                x.unfold(axis, start + 1, step),
                x.diagonal(0, 0, -1) if x.dim() > 1 else x,
            ]
        )
    return x


def test_any_view_is_read_and_written_as_in_torch():
    rng = random.Random(0)
    for _ in range(600):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 4))]
        whole = torch.randint(1000, shape)
        box, view = box_of(whole), random_view(whole, rng)
        spread = view[..., None].expand(*view.shape, 2)
        assert box.load(torch.int64, layout_of(spread)).tolist() == spread.tolist(), (shape, layout_of(view))
        values = view * 2 + 1000  # Windows that overlap get equal values.
        box.store(torch.int64, layout_of(view), box.runtime.upload(values))
        view.numpy()[...] = values.numpy()
        assert contents(box) == whole.flatten().tolist(), (shape, layout_of(view))


@pytest.mark.parametrize(
    "view",
    [lambda x: x.mT, lambda x: x[:, 1:, ::2], lambda x: x[1, :, 2], lambda x: x.unfold(1, 3, 2).unfold(2, 3, 1)],
)
def test_the_views_of_models_need_no_gather(view):
    box = box_of(whole := torch.arange(98).view(2, 7, 7))
    assert box.load(torch.int64, layout_of(view(whole))).tolist() == view(whole).tolist()
    assert "take" not in box.runtime.calls


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_pieces_side_by_side_are_one_concatenation(axis):
    whole = torch.arange(64).view(4, 4, 4)
    box = Box(Counting(), whole.nbytes)
    for piece in whole.split([1, 2, 1], axis):
        box.store(torch.int64, layout_of(piece), piece.numpy())
    assert contents(box) == list(range(64)) and box.runtime.calls == {"concatenate": 1}


def test_pieces_in_any_other_order_are_right_too():
    whole = torch.arange(12).view(3, 4)
    box = Box(Counting(), whole.nbytes)
    for piece in whole[2], whole[:, 1::2], whole[:2, ::2]:
        box.store(torch.int64, layout_of(piece), piece.numpy())
    assert contents(box) == list(range(12))


def test_another_dtype_sees_the_same_bytes_and_spoils_none():
    box = box_of(whole := torch.tensor([7, 1 << 62]))
    assert box.load(torch.float64, Layout((1,), (1,), 1)).tolist() == [2.0]
    assert box.load(torch.bool, Layout((2,), (1,), 0)).tolist() == [True, False]
    box.store(torch.bool, Layout((1,), (1,), 1), np.array([True]))
    assert contents(box) == (whole + torch.tensor([256, 0])).tolist()


def test_a_few_bytes_of_a_large_array_are_read_alone():
    box = box_of(whole := torch.arange(20_000))
    sizes, download = [], box.runtime.download
    box.runtime.download = lambda array: sizes.append(array.size) or download(array)
    assert box.read(803, 811).tolist() == whole.view(torch.uint8)[803:811].tolist() and sizes == [2]
