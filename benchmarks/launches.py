"""The host's time for decomposed ops and for a model, on a device whose kernels only allocate."""

import warnings

import torch
import torch.nn.functional as F
import transformers
from timing import CLOCK, interleaved, print_table

import pyboost as pb


class Idle(pb.Device):
    name = "idle"

    def allocate(self, nbytes):
        return object()

    def write(self, buffer, offset, data):
        pass

    def read(self, buffer, offset, out):
        out[:] = bytes(out.nbytes)


def idle_kernel(op, *args):
    return args[0] if op.schema.args[0].written else op.empty(op.infer(*args))


def launches_of(call):
    with pb.profile() as profile:
        call()
    return sum(event.route == "kernel" for event in profile.events)


def ops(device):
    library = torch.library.Library("bare", "DEF")
    library.define("kernel(Tensor x) -> Tensor")
    library.impl("kernel", lambda x: x, "CPU")
    scope = {"F": F, "bare": torch.ops.bare.kernel.default, "cpu": torch.ones(1)}
    scope |= {name: torch.empty(8, 8, device=device) for name in "xy"}
    calls = ["x + y", "x * 2", "x.softmax(-1)", "F.gelu(x)", "x.addmm(x, y)", "F.layer_norm(x, [8])"]
    times = interleaved({call: call for call in ["bare(cpu)", *calls]}, scope)
    rows = []
    for call in calls:
        count = launches_of(lambda call=call: eval(call, scope))
        ratio = times[call] / count / times["bare(cpu)"]
        rows.append((f"`{call}`", f"{times[call] * 1e6:.0f}", str(count), f"**{ratio:.1f}**"))
    print_table(("call", "µs", "launches", "a launch, over a bare torch.library kernel"), rows)


@torch.no_grad()
def token(device):
    config = transformers.LlamaConfig(
        hidden_size=576, intermediate_size=1536, num_hidden_layers=30, num_attention_heads=9, num_key_value_heads=3
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    model, ids = model.to_empty(device=device).eval(), torch.zeros(1, 1, dtype=torch.long).to(device)
    past, compiled = model(ids).past_key_values, torch.compile(model)
    calls = {
        "fixed shapes": lambda: model(ids, use_cache=False),
        "a growing cache": lambda: model(ids, past_key_values=past),
        "fixed shapes, compiled": lambda: compiled(ids, use_cache=False),
    }
    rows = []
    for name, call in calls.items():
        times = []
        for _ in range(12):
            start = CLOCK()
            call()
            times.append(CLOCK() - start)
        rows.append((name, f"{min(times) * 1e3:.0f}", f"{launches_of(call):,}"))
    print_table(("a token of a 135M Llama", "ms", "launches"), rows)


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    device = pb.enable_device(Idle)
    for name in pb.PRIMITIVES:
        pb.register(name, "idle", [torch.float32, torch.int64, torch.int32, torch.bool])(idle_kernel)
    ops(device)
    token(device)


if __name__ == "__main__":
    main()
