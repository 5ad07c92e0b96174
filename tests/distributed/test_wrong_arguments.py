"""No function of pyboost.distributed lets a raw error out for a wrong argument."""

import contextlib
import functools
import inspect
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from wrong_arguments import raw_errors

import pyboost.distributed as dist
from pyboost.customize.comm.process_groups import resolve

pytestmark = pytest.mark.sweep

X = torch.ones(2)
ALONE = {
    **dict.fromkeys(["is_initialized", "get_backend", "get_backend_config", "get_rank", "get_world_size"], ()),
    **dict.fromkeys(["barrier", "monitored_barrier"], ()),
    **dict.fromkeys(["all_gather_into_tensor", "all_gather_single", "all_to_all_single"], (X, X)),
    **dict.fromkeys(["reduce_scatter_single", "reduce_scatter_tensor"], (X, X)),
    **dict.fromkeys(["gather_into_tensor", "gather_single"], (X, X)),
    **dict.fromkeys(["get_global_rank", "get_group_rank"], (None, 0)),
    **dict.fromkeys(["broadcast", "reduce"], (X, 0)),
    **dict.fromkeys(["gather", "scatter", "reduce_scatter"], (X, [X])),
    "all_gather": ([X], X),
    "all_gather_object": ([None], 1),
    "all_gather_coalesced": ([[X]], [X]),
    "all_reduce": (X,),
    "all_reduce_coalesced": ([X],),
    "all_to_all": ([X], [X]),
    "broadcast_object_list": ([1], 0),
    "gather_object": (1, [None]),
    "get_process_group_ranks": (None,),
    "new_group": ([0],),
    "new_subgroups": (1,),
    "new_subgroups_by_enumeration": ([[0]],),
    "scatter_object_list": ([None], [1]),
    "set_timeout": (timedelta(minutes=1),),
}
WITH_A_PEER = {
    **dict.fromkeys(["send", "recv", "isend", "irecv"], (X, 1)),
    **dict.fromkeys(["send_object_list", "recv_object_list"], ([1], 1)),
    "P2POp": (dist.isend, X, 1),
    "batch_isend_irecv": ([dist.P2POp(dist.isend, X, 1)],),
}


@pytest.mark.ranks(1)
def test_the_functions_of_a_group():
    assert {name: found for name, args in ALONE.items() if (found := raw_errors(getattr(dist, name), *args))} == {}


@pytest.mark.ranks(2)
@pytest.mark.filterwarnings("ignore:.*work pending")
def test_the_functions_for_messages():
    def unanswered(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            with contextlib.suppress(dist.CommTimeoutError):
                function(*args, **kwargs)

        return call

    found = {}
    if dist.get_rank() == 0:
        world = resolve(None)
        usual, world.timeout = world.timeout, 0.001
        found = {name: raw_errors(unanswered(getattr(dist, name)), *args) for name, args in WITH_A_PEER.items()}
        world.timeout = usual
    c10d.barrier()
    assert {name: errors for name, errors in found.items() if errors} == {}


@pytest.mark.ranks(1, init=False)
def test_the_functions_that_start_and_end_a_world():
    @functools.wraps(dist.init_process_group)
    def start_and_end(*args, **kwargs):
        dist.init_process_group(*args, **kwargs)
        dist.destroy_process_group()

    @functools.wraps(dist.destroy_process_group)
    def end(group=None):
        if not dist.is_initialized():
            dist.init_process_group()
        dist.destroy_process_group(group)

    assert raw_errors(start_and_end) | raw_errors(end) == {}


def test_every_function_is_here():
    functions = {name: value for name in dist.__all__ if inspect.isfunction(value := getattr(dist, name))}
    ours = {name for name, function in functions.items() if function.__module__.startswith("pyboost")}
    assert ours <= {*ALONE, *WITH_A_PEER, "init_process_group", "destroy_process_group"}
