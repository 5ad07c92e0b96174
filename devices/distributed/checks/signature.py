"""What a rank means by a call, as data. Ranks compare it encoded, and put it into words only to explain."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_TEXT = 4096  # Bytes of a signature, a label or a reason that may go with a frame.
Shapes = Sequence[Sequence[int]]


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...] | None = None  # None if it may differ between ranks.
    sparse_dims: int | None = None

    def __str__(self) -> str:
        shape = "" if self.shape is None else f" {self.shape}"
        sparse = "" if self.sparse_dims is None else f" with {self.sparse_dims} sparse dimension(s)"
        return f"{self.dtype}{shape}{sparse}"


def types_of(*tensors: Tensor) -> tuple[TensorType, ...]:
    return tuple([_type(tensor.dtype, tensor.shape) for tensor in tensors])


@functools.lru_cache(maxsize=1024)
def _type(dtype: torch.dtype, shape: Sequence[int]) -> TensorType:
    return TensorType(str(dtype), tuple(shape))


@functools.lru_cache(maxsize=1024)
def label(dtype: torch.dtype, shape: Sequence[int]) -> bytes:
    """What the two ends of a message must agree on. It is compared and shown, never parsed.

    A complex tensor counts as its real view, which is all that torch's functions let a group see. A scalar counts as a
    vector of one, as torch 2.10's pipelines send the one and receive the other.
    """
    if dtype.is_complex:
        dtype, shape = dtype.to_real(), (*shape, 2)
    return abridge(str(_type(dtype, shape or (1,)))).encode()


class Signature(NamedTuple):
    """All that must be equal on every rank. Ranks in it are global ones."""

    verb: str  # "all_reduce"
    tensors: tuple[TensorType, ...] = ()
    reduction: str | None = None  # "sum"
    source: int | None = None
    target: int | None = None
    members: tuple[int, ...] = ()  # Those of a new group.
    refusal: tuple[int, str] | None = None  # A rank whose arguments were bad, and why. It equals no other's signature.
    digest: str | None = None  # Of the whole, if it was too long and the fields above have been cut.

    def __str__(self) -> str:
        parts = [
            self.verb,
            self.members and f"({list(self.members)})",
            self.reduction and f" ({self.reduction})",
            self.tensors and f" of {', '.join(map(str, self.tensors))}",
            self.source is not None and f" from rank {self.source}",
            self.target is not None and f" to rank {self.target}",
            self.refusal and f", which rank {self.refusal[0]} refused ({self.refusal[1]})",
            self.digest and f"... ({self.digest})",
        ]
        return "".join(part for part in parts if isinstance(part, str))


class Splits(NamedTuple):
    """The shapes that a rank sends to each rank, and expects from each. They need not be equal, but must fit."""

    sent: Shapes
    expected: Shapes


@functools.lru_cache(maxsize=1024)
def encode(signature: Signature) -> bytes:
    data = json.dumps(signature, separators=(",", ":"), default=int).encode()
    if len(data) <= MAX_TEXT:
        return data
    cut = signature._replace(
        tensors=signature.tensors[:4],
        members=signature.members[:32],
        refusal=signature.refusal and (signature.refusal[0], signature.refusal[1][:256]),
        digest=hash_of(data.decode()),
    )
    return json.dumps(cut, default=int).encode()


def decode(data: bytes) -> Signature:
    verb, tensors, reduction, source, target, members, refusal, digest = json.loads(data)
    types = tuple(TensorType(dtype, None if shape is None else tuple(shape), dims) for dtype, shape, dims in tensors)
    return Signature(verb, types, reduction, source, target, tuple(members), refusal and tuple(refusal), digest)


def abridge(text: str) -> str:
    """Shorten a text to fit MAX_TEXT, in a way that keeps different texts different."""
    if len(text) <= MAX_TEXT // 4:  # UTF-8 takes up to four bytes a character.
        return text
    return f"{text[: MAX_TEXT // 5]}... ({hash_of(text)})"


def hash_of(text: str) -> str:
    """Sixteen hexadecimal digits, which are the same in every process."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
