"""Calls a function with all kinds of wrong arguments, and collects the errors that are not pyboost's."""

import contextlib
import inspect
import math
import random
import warnings

import numpy as np
import torch

import pyboost as pb
from pyboost.dispatcher.tensors import map_tensors


def wrong_values():
    """Made anew for each function, which may write to them."""
    endless = []
    endless.append(endless)
    rows = [torch.ones(2), torch.ones(3)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            **{repr(v): v for v in (None, True, -1, -3, 0, 2**62, -(2**63), 2**70, 1.5, math.nan, 1j, ...)},
            **{repr(v): v for v in ("", "x", "a\0b", "\udc80", b"x", (), [None], [[1], [2, 3]], {"a": 1}, {1}, int)},
            **{repr(v): v for v in (torch.float32, torch.device("meta"), range(3), slice(2), pb.StringImm("x"))},
            "an object": object(),
            "a function": lambda: None,
            "a list that holds itself": endless,
            "an array": np.ones(2),
            "a 0-d array": np.array(1.5),
            "an array of text": np.array(["a", "b"]),
            "a vector": torch.ones(5),
            "a 0-d tensor": torch.tensor(1),
            "an empty tensor": torch.ones(0),
            "a complex tensor": torch.ones(2, 2, dtype=torch.complex64),
            "a meta tensor": torch.ones((), dtype=torch.int64, device="meta"),
            "a sparse tensor": torch.eye(2).to_sparse(),
            "a compressed tensor": torch.eye(2).to_sparse_csr(),
            "a nested tensor": torch.nested.nested_tensor(rows),
            "a jagged tensor": torch.nested.nested_tensor(rows, layout=torch.jagged),
            "a parameter that is not made yet": torch.nn.UninitializedParameter(),
        }


def raw_errors(function, *args, pairs=10, **kwargs):
    """Spoils each argument of a right call in each way, then the first item of each sequence, then pairs at random."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    right, wrong = dict(bound.arguments), wrong_values()
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    names = [name for name, kind in kinds.items() if kind not in (inspect.Parameter.VAR_KEYWORD,)]

    def call(changes):
        bound.arguments = {**{name: map_tensors(torch.clone, value) for name, value in right.items()}, **changes}
        result = function(*bound.args, **bound.kwargs)
        if isinstance(result, contextlib.AbstractContextManager):
            with result:
                pass

    def spoilt(name, word):
        if kinds[name] is inspect.Parameter.VAR_POSITIONAL:
            return (wrong[word], *right[name][1:])
        return wrong[word]

    trials = {f"{name}={word}": {name: spoilt(name, word)} for name in names for word in wrong}
    for name in (name for name in names if isinstance(right[name], (tuple, list)) and right[name]):
        trials |= {f"{name}[0]={word}": {name: [value, *right[name][1:]]} for word, value in wrong.items()}
    singles, rng = list(trials), random.Random(0)
    for first, second in (rng.sample(singles, 2) for _ in range(pairs if singles else 0)):
        trials[f"{first}, {second}"] = trials[first] | trials[second]

    found = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        call({})
        for trial, changes in trials.items():
            try:
                call(changes)
            except pb.PyboostError as error:
                str(error)
            except Exception as error:
                found[trial] = f"{type(error).__name__}: {str(error)[:100]}"
    return found
