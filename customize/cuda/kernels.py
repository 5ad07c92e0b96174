"""The Triton kernels. Each writes every word of its output once and in order, so its stores are wide and aligned.

Only `launch.py` imports this, and only when it first has a call for it. `axes` is a plan's walk, the innermost axis
first, as `launch.py` encodes it.
"""

import triton
import triton.language as tl

EXTENT, MULTIPLIER, SHIFT, BEFORE, KEPT, STRIDES = map(tl.constexpr, range(6))


@triton.jit
def _number(encoded: tl.tensor) -> tl.tensor:
    return (encoded >> 1).to(tl.int32)


@triton.jit
def _divide(at: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The quotient and the remainder by the axis's extent. A GPU has no instruction to divide integers."""
    unsigned, multiplier = at.to(tl.uint32), _number(axis[MULTIPLIER]).to(tl.uint32, bitcast=True)
    high = tl.umulhi(unsigned, tl.zeros_like(unsigned) + multiplier)
    quotient = ((high + unsigned) >> _number(axis[SHIFT]).to(tl.uint32)).to(tl.int32)
    return quotient, at - quotient * _number(axis[EXTENT])


@triton.jit
def _step(index: tl.tensor, axis: tl.tuple, OPERAND: tl.constexpr, PADS: tl.constexpr) -> tl.tuple:
    """How far an index on one axis leads into an input, and whether the input has it."""
    if PADS:
        index -= _number(axis[BEFORE])
        is_kept = index.to(tl.uint32) < _number(axis[KEPT]).to(tl.uint32)  # Read so, a negative index is huge.
    else:
        is_kept = tl.full(index.shape, True, tl.int1)
    return index * _number(axis[STRIDES + OPERAND]), is_kept


@triton.jit
def _locate(at: tl.tensor, axes: tl.tuple, FIRST: tl.constexpr, OPERAND: tl.constexpr, PADS: tl.constexpr) -> tl.tuple:
    """The same for a position among all the axes from `FIRST` outwards."""
    offset, inside = tl.zeros_like(at), tl.full(at.shape, True, tl.int1)
    for k in tl.static_range(FIRST, len(axes)):
        if k < len(axes) - 1:
            at, index = _divide(at, axes[k])
        else:
            index = at
        step, is_kept = _step(index, axes[k], OPERAND, PADS)
        offset += step
        inside &= is_kept
    return offset, inside


@triton.jit
def _move_block(
    x: tl.tensor,
    out: tl.tensor,
    fill: tl.tensor,
    firsts: tl.tensor,
    stop: tl.tensor,
    axes: tl.tuple,
    GROUP: tl.constexpr,
    PADS: tl.constexpr,
) -> None:
    if GROUP == 1:
        at = firsts
        offset, inside = _locate(at, axes, 0, 0, PADS)
    else:
        # A group is no longer than a row, so it lies in two rows at most. Only those are located on the outer axes.
        lanes, width = tl.arange(0, GROUP)[None, :], _number(axes[0][EXTENT])
        row, column = _divide(firsts[:, None], axes[0])
        this_offset, this_inside = _locate(row, axes, 1, 0, PADS)
        next_offset, next_inside = _locate(row + 1, axes, 1, 0, PADS)
        at, wraps = firsts[:, None] + lanes, lanes >= width - column
        step, is_kept = _step(lanes + tl.where(wraps, column - width, column), axes[0], 0, PADS)
        offset = step + tl.where(wraps, next_offset, this_offset)
        inside = is_kept & tl.where(wraps, next_inside, this_inside)
    if stop is None:
        tl.store(out + at, tl.load(x + offset, inside, fill))
    else:
        tl.store(out + at, tl.load(x + offset, inside & (at < stop), fill), at < stop)


@triton.jit(do_not_specialize_on_alignment=["x"])
def move(
    x: tl.tensor,
    out: tl.tensor,
    fill: tl.tuple,
    count: tl.tensor,
    axes: tl.tuple,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    PADS: tl.constexpr,
) -> None:
    """Pad and Tile. `fill` is the high and the low half of a word."""
    low = _number(fill[1]).to(tl.uint32, bitcast=True).to(tl.int64)
    word = ((_number(fill[0]).to(tl.int64) << 32) | low).to(out.dtype.element_ty)
    start = tl.program_id(0) * BLOCK
    firsts = start + tl.arange(0, BLOCK // GROUP) * GROUP
    if start + BLOCK <= _number(count):  # A mask would break its stores up into single words.
        _move_block(x, out, word, firsts, None, axes, GROUP, PADS)
    else:
        _move_block(x, out, word, firsts, _number(count), axes, GROUP, PADS)


@triton.jit
def _factor(
    x: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
    axes: tl.tuple,
    OPERAND: tl.constexpr,
    DENSE: tl.constexpr,
    BOOL: tl.constexpr,
    dtype: tl.constexpr,
) -> tl.tensor:
    """As torch does, it rounds to the result's dtype first, by way of float32, and multiplies halves in float32."""
    offset = at
    if not DENSE:
        offset, _ = _locate(at, axes, 0, OPERAND, False)
    value = tl.load(x + offset, mask)
    if BOOL:  # It comes as bytes, of which any but 0 is true.
        value = (value != 0).to(tl.uint8)
    if dtype == tl.float16 or dtype == tl.bfloat16:
        if value.dtype != dtype:
            value = value.to(tl.float32).to(dtype)
        value = value.to(tl.float32)
    else:
        value = value.to(dtype)
    return value


@triton.jit
def _mul_block(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    at: tl.tensor,
    mask: tl.tensor,
    axes: tl.tuple,
    DENSE_A: tl.constexpr,
    DENSE_B: tl.constexpr,
    BOOL_A: tl.constexpr,
    BOOL_B: tl.constexpr,
) -> None:
    left = _factor(a, at, mask, axes, 0, DENSE_A, BOOL_A, out.dtype.element_ty)
    right = _factor(b, at, mask, axes, 1, DENSE_B, BOOL_B, out.dtype.element_ty)
    tl.store(out + at, (left * right).to(out.dtype.element_ty), mask)


@triton.jit
def mul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    axes: tl.tuple,
    BLOCK: tl.constexpr,
    DENSE_A: tl.constexpr,
    DENSE_B: tl.constexpr,
    BOOL_A: tl.constexpr,
    BOOL_B: tl.constexpr,
) -> None:
    start = tl.program_id(0) * BLOCK
    at = start + tl.arange(0, BLOCK)
    if start + BLOCK <= _number(count):
        _mul_block(a, b, out, at, None, axes, DENSE_A, DENSE_B, BOOL_A, BOOL_B)
    else:
        _mul_block(a, b, out, at, at < _number(count), axes, DENSE_A, DENSE_B, BOOL_A, BOOL_B)
