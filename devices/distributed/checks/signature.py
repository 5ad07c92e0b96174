"""What a rank means by a collective, as data. Ranks compare it encoded, and put it into words only to explain."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

LONGEST = 4096  # Bytes of an encoded signature.
Shapes = list[list[int]]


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
    if len(data) <= LONGEST:
        return data
    cut = signature._replace(
        tensors=signature.tensors[:4],
        members=signature.members[:32],
        refusal=signature.refusal and (signature.refusal[0], signature.refusal[1][:256]),
        digest=hashlib.blake2b(data, digest_size=8).hexdigest(),
    )
    return json.dumps(cut, default=int).encode()


def decode(data: bytes) -> Signature:
    verb, tensors, reduction, source, target, members, refusal, digest = json.loads(data)
    types = tuple(
        TensorType(dtype, None if shape is None else tuple(shape), sparse) for dtype, shape, sparse in tensors
    )
    return Signature(verb, types, reduction, source, target, tuple(members), refusal and tuple(refusal), digest)
