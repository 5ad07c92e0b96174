"""Rules of Pad and Tile."""

from ..call.registry import register_infer
from ..errors import ArgumentValueError
from ..schema.spec import UNKNOWN, UNKNOWN_RANK, TensorSpec
from ..schema.values import Number
from .dtypes import check_fits
from .shapes import Shape, check_not_negative, left_pad, product


@register_infer("Pad")
def pad(input: TensorSpec, paddings: tuple[Shape, ...] | TensorSpec, value: Number) -> TensorSpec:
    if input.rank == 0:
        raise ArgumentValueError("input is 0-d (shape ()), so it has no axis for paddings; reshape it to (1,)")
    check_fits(value, input.dtype, "value")
    if isinstance(paddings, TensorSpec):
        return TensorSpec(_shape_for_unknown_paddings(input, paddings), input.dtype)

    _check_pairs(input, paddings)
    if input.rank is None:
        return input
    extents = []
    for axis, (extent, (before, after)) in enumerate(zip(input.shape, paddings, strict=True)):
        if extent != UNKNOWN and extent + min(before, 0) + min(after, 0) < 0:
            raise ArgumentValueError(
                f"paddings[{axis}] is {(before, after)}, which crops more than the {extent} elements on that axis "
                f"of input (shape {input.shape})"
            )
        extents.append(UNKNOWN if extent == UNKNOWN else before + extent + after)
    return TensorSpec(extents, input.dtype)


def _check_pairs(input: TensorSpec, paddings: tuple[Shape, ...]) -> None:
    # A flat list arrives as one long row.
    if len(paddings) == 1 and (len(paddings[0]) > 2 or len(input.shape) > 1) and len(paddings[0]) % 2 == 0:
        flat = paddings[0]
        pairs = list(zip(flat[::2], flat[1::2], strict=True))
        rest = [(0, 0)] * (len(input.shape) - len(pairs))
        if len(pairs) <= len(input.shape):
            given = f"has 1 pair, {flat}," if len(pairs) == 1 else f"is the flat list {flat},"
            raise ArgumentValueError(
                f"paddings {given} but input has rank {input.rank} (shape {input.shape}). Give one (before, after) "
                f"pair per axis, first axis first: {pairs + rest} in MindSpore's order, or {rest + pairs[::-1]} "
                "for what F.pad would do"
            )
    for axis, pair in enumerate(paddings):
        if len(pair) != 2:
            raise ArgumentValueError(
                f"paddings[{axis}] is {pair}, but paddings must be one (before, after) pair per axis of input "
                f"(shape {input.shape}), such as {[(1, 1)] * len(input.shape)}"
            )
    if input.rank not in (None, len(paddings)):
        raise ArgumentValueError(
            f"paddings has {len(paddings)} pairs, but input has rank {input.rank} (shape {input.shape})"
        )


def _shape_for_unknown_paddings(input: TensorSpec, paddings: TensorSpec) -> Shape:
    if paddings.rank is not None:
        pairs, width = left_pad(paddings.shape, 2)
        if width not in (2, UNKNOWN) or (pairs != UNKNOWN and input.rank not in (None, pairs)):
            raise ArgumentValueError(
                f"paddings has shape {paddings.shape}, but needs one pair per axis of input (shape {input.shape})"
            )
    return UNKNOWN_RANK if input.rank is None else (UNKNOWN,) * input.rank


@register_infer("Tile")
def tile(input: TensorSpec, dims: Shape | TensorSpec) -> TensorSpec:
    if isinstance(dims, TensorSpec):
        if (length := product(dims.shape)) == UNKNOWN:
            return TensorSpec(UNKNOWN_RANK, input.dtype)
        dims = (UNKNOWN,) * length
    else:
        check_not_negative(dims, "dims")
    if input.rank is None:
        return input
    rank = max(input.rank, len(dims))
    pairs = zip(left_pad(input.shape, rank), left_pad(dims, rank), strict=True)
    return TensorSpec([product(pair) for pair in pairs], input.dtype)
