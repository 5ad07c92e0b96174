"""MatMul's kernels. Tiles of the operands go through L1 to L0A and L0B, and the cube sums their products in L0C."""

from itertools import islice, product
from math import prod
from typing import NamedTuple

import torch

from ....devices.npusim import FRACTAL, Core, Pipe, Queue, View, ends_in_order
from ..aicore import MTE2, MTE3, V, pass_on
from ..plan import Shape, nth_run, offset_of
from .tiling import VECTOR_PIECE, MatMulPlan


class Strided(NamedTuple):
    """Where the matrices of an operand lie in its memory. A stride of 0 broadcasts."""

    batch: Shape
    strides: Shape  # Those of the batch, then of the rows and the columns.

    def tile(self, memory: View, matrix: int, rows: range, columns: range) -> View:
        down, across = self.strides[-2:]
        start = offset_of(matrix, self.batch, self.strides) + rows.start * down + columns.start * across
        return memory.strided((len(rows), len(columns)), (down, across), start)


class Fractals(NamedTuple):
    """One matrix in FRACTAL_NZ: strips of 16 columns, each row by row. A tile starts and ends on whole strips."""

    height: int  # of a strip
    is_transposed: bool = False

    def tile(self, memory: View, matrix: int, rows: range, columns: range) -> View:
        """The first two axes count the tile's rows, and the last two its columns."""
        down, across = (columns, rows) if self.is_transposed else (rows, columns)
        shape = (1, len(down)), (len(across) // FRACTAL, FRACTAL)
        strides = (0, FRACTAL), (self.height * FRACTAL, 1)
        first, second = (1, 0) if self.is_transposed else (0, 1)
        start = across.start * self.height + down.start * FRACTAL
        return memory.strided((*shape[first], *shape[second]), (*strides[first], *strides[second]), start)


class Layouts(NamedTuple):
    left: Strided | Fractals
    right: Strided | Fractals
    result: Strided | Fractals


def row_major(plan: MatMulPlan) -> Strided:
    """The result's matrices one after another, for each part of k."""
    return Strided((max(plan.parts, 1) * plan.batch,), (plan.m * plan.n, plan.n, 1))


def matmul_direct(core: Core, a: View, b: View, out: View, plan: MatMulPlan, layouts: Layouts) -> None:
    """Each core takes tiles in turn. `out` has a batch of matrices for each part of k, and casts the sums."""
    a_size, b_size = plan.tile_m * plan.tile_k, plan.tile_k * plan.tile_n
    a_l1, b_l1 = (core.queue(MTE2, Pipe.MTE1, size, a.dtype, memory="L1") for size in (a_size, b_size))
    a_l0 = core.queue(Pipe.MTE1, Pipe.M, a_size, a.dtype, memory="L0A")
    b_l0 = core.queue(Pipe.MTE1, Pipe.M, b_size, a.dtype, memory="L0B")
    sums = core.queue(Pipe.M, Pipe.FIX, plan.tile_m * plan.tile_n, torch.float32, memory="L0C")
    left, right, results = layouts

    for number in range(core.index, plan.job_count, core.block_dim):
        part, matrix, rows, columns = plan.job(number)
        span, total = nth_run(part, plan.part_length, plan.k), _matrix(sums, len(rows), len(columns))
        for start in range(0, len(span), plan.tile_k):
            inner = span[start : start + plan.tile_k]
            x = _load(core, _load(core, left.tile(a, matrix, rows, inner), a_l1), a_l0, a_l1)
            y = _load(core, _load(core, right.tile(b, matrix, inner, columns), b_l1), b_l0, b_l1)
            if start and not ends_in_order(*total.shape):
                core.barrier(Pipe.M)
            core.matmul(total, x, y, accumulate=start > 0)
            a_l0.free(x)
            b_l0.free(y)
        pass_on(sums, total)
        core.copy(results.tile(out, part * plan.batch + matrix, rows, columns), total)
        sums.free(total)


def matmul_summed(
    core: Core, a: View, b: View, bias: View, out: View, partials: View, plan: MatMulPlan, layouts: Layouts
) -> None:
    """The cube leaves float32 sums in the workspace, and the vector unit finishes them. `bias` may be empty."""
    if plan.parts:
        matmul_direct(core, a, b, partials, plan, layouts._replace(result=row_major(plan)))
        core.sync_all()

    height, width = plan.batch * plan.m, min(plan.n, VECTOR_PIECE)
    step = min(height, VECTOR_PIECE // width)
    loads, biases = core.queue(MTE2, V, step * width, torch.float32), core.queue(MTE2, V, width, bias.dtype, 1)
    stores, sums = core.queue(V, MTE3, step * width, out.dtype), core.alloc(step * width, torch.float32)
    stacked = Strided((plan.parts,), (height * plan.n, plan.n, 1))
    corners = product(range(0, height, step), range(0, plan.n, width))
    for top, first in islice(corners, core.index, None, core.block_dim):
        rows, columns = range(top, min(top + step, height)), range(first, min(first + width, plan.n))
        total = sums.strided((len(rows), len(columns)), (len(columns), 1))
        core.fill(total, 0)
        for part in range(plan.parts):
            _add(core, total, stacked.tile(partials, part, rows, columns), loads)
        if len(bias):
            _add(core, total, bias.strided((1, len(columns)), (0, 1), first), biases)
        result = _matrix(stores, len(rows), len(columns))
        core.compute(result, torch.clone, total)
        pass_on(stores, result)
        core.copy(layouts.result.tile(out, 0, rows, columns), result)
        stores.free(result)


def _matrix(queue: Queue, rows: int, columns: int) -> View:
    return queue.alloc().strided((rows, columns), (columns, 1))


def _load(core: Core, tile: View, queue: Queue, origin: Queue | None = None) -> View:
    """Copies a tile into a buffer of `queue`, for that queue's consumer. The tile goes back to its `origin`."""
    half = len(tile.shape) // 2
    buffer = _matrix(queue, prod(tile.shape[:half]), prod(tile.shape[half:]))
    core.copy(buffer, tile)
    if origin:
        origin.free(tile)
    pass_on(queue, buffer)
    return buffer


def _add(core: Core, total: View, tile: View, queue: Queue) -> None:
    term = _load(core, tile, queue)
    core.compute(total, torch.add, total, term)
    queue.free(term)
