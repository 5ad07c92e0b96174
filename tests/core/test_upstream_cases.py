"""Cases from CANN's unit tests and from public bug reports."""

import pytest
import torch

import pyboost as pb

F32 = torch.float32


def inferred(op, shape, *args):
    return pb.OpRunner(op).infer(pb.TensorSpec(shape, F32), *args).shape


@pytest.mark.parametrize(
    ("shape", "paddings", "expected"),
    [
        ((3, 5), [(1, 1), (2, 2)], (5, 9)),
        ((3, 5), torch.tensor([[1, 1], [2, 2]], dtype=torch.int32), (5, 9)),
        ((3, 5), torch.tensor([[1, 1], [2, 2]]), (5, 9)),
        ((3, -1), [(1, 1), (2, 2)], (5, -1)),
        ((-2,), [(1, 1), (2, 2)], (-2,)),
        ((3, 5), pb.TensorSpec((2, 2), torch.int64), (-1, -1)),
        ((3,), (1, 2), (6,)),
    ],
)
def test_pad_inference(shape, paddings, expected):
    assert inferred("Pad", shape, paddings) == expected


@pytest.mark.parametrize(
    ("shape", "paddings"),
    [
        ((3, 5), [(1, 1)] * 3),
        ((3, 5), torch.ones(2, 2, dtype=torch.uint64)),
        ((), []),
        ((), [(1, 1)]),
        ((3, 5), [(0, 0), (-3, -3)]),
    ],
)
def test_pad_refusals(shape, paddings, device):
    with pytest.raises(pb.PyboostError, match=r"^Pad: "):
        inferred("Pad", shape, paddings)
    with pytest.raises(pb.PyboostError, match=r"^Pad: "):
        pb.pad(torch.zeros(shape, device=device), paddings)


@pytest.mark.parametrize(
    ("shape", "dims", "expected"),
    [
        ((2, 1), (8, 9), (16, 9)),
        ((1,), (9,), (9,)),
        ((), (9,), (9,)),
        ((), (), ()),
        ((), (0,), (0,)),
        ((2, 3, 4), (5, 6), (2, 15, 24)),
        ((2,), torch.tensor([3, 2], dtype=torch.int32), (3, 4)),
    ],
)
def test_tile_shapes(shape, dims, expected, device):
    assert inferred("Tile", shape, dims) == pb.tile(torch.zeros(shape, device=device), dims).shape == expected


def test_tile_inference_with_unknowns():
    assert inferred("Tile", (-1, -1), (0, 2)) == (0, -1)
    assert inferred("Tile", (-2,), (2,)) == (-2,)
    assert inferred("Tile", (4, 3), pb.TensorSpec((1,), torch.int64)) == (4, -1)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (([1, 2, 3, -1, -2, -3], torch.int8), ([1, 2, 3, 1, 2, 3], torch.uint8), ([1, 4, 9, -1, -4, -9], torch.int16)),
        (([0, 100, 200, 255], torch.uint8), ([3] * 4, torch.int32), ([0, 300, 600, 765], torch.int32)),
        (([1.5, 2.5], F32), ([2, 4], torch.float64), ([3, 10], torch.float64)),
        (([1 + 2j, 3 + 4j], torch.cfloat), ([5 + 6j, 7 + 8j], torch.cfloat), ([-7 + 16j, -11 + 52j], torch.cfloat)),
        (([[1, 2]], F32), ([[3], [4]], F32), ([[3, 6], [4, 8]], F32)),
        ((2, F32), ([3, 4], F32), ([6, 8], F32)),
        (([3, 4], F32), (2, torch.float64), ([6, 8], F32)),
    ],
)
def test_mul(x, y, expected, device):
    product = pb.mul(*(torch.tensor(data, dtype=dtype, device=device) for data, dtype in (x, y)))
    assert (product.tolist(), product.dtype) == expected


def test_bug_reports(device):
    assert pb.pad(torch.tensor([1], device=device), [(0, 1)], 2**63 - 1).tolist() == [1, 2**63 - 1]
    half = torch.tensor([0.01], dtype=torch.float16, device=device)
    assert pb.mul(65536, half).item() == pb.mul(half, 65536).item() == 655.5
    assert torch.mul(65536, half).item() == torch.mul(65536, half.cpu()).item()
    assert pb.tile(torch.arange(3, device=device), 2).tolist() == [0, 1, 2, 0, 1, 2]
    with pytest.raises(ValueError, match=r"Pad: paddings\[0\] is \(-4611686018427387904, 0\)"):
        pb.pad(half, [(-(2**62), 0)])
