"""The seven core ops on 4x4 tensors, beside MindSpore's own pyboost on the CPU. Run by `make bench-mindspore`."""

import mindspore as ms
import numpy as np
import torch
from dispatch import CALLS
from timing import interleaved, print_table

import pyboost as pb

THEIRS = {
    "mul": "mint.mul(mx, my)",
    "reshape": "mint.reshape(mx, (2, 8))",
    "meshgrid": "mint.meshgrid(mv, mv, indexing='ij')",
    "empty": "mint.empty((4, 4), device='CPU')",
    "empty_like": "mint.empty_like(mx, device='CPU')",
    "pad": "ms.ops.pad(mx, (1, 1, 1, 1))",
    "tile": "mint.tile(mx, (2, 2))",
}
CALLS_PER_BATCH = 200


def main() -> None:
    ms.set_device("CPU")
    generator = np.random.default_rng(0)
    scope: dict[str, object] = {"pb": pb, "ms": ms, "mint": ms.mint}
    for name, shape in {"x": (4, 4), "y": (4, 4), "v": (4,)}.items():
        array = generator.standard_normal(shape, dtype=np.float32)
        scope |= {name: torch.from_numpy(array), f"m{name}": ms.Tensor(array)}

    rows = []
    for name, theirs in THEIRS.items():
        ours = CALLS[name][0]
        if not name.startswith("empty"):
            results = [eval(call, scope) for call in (ours, theirs)]
            mine, other = (result[0] if name == "meshgrid" else result for result in results)
            np.testing.assert_array_equal(mine.numpy(), other.asnumpy())
        # MindSpore queues its kernels, so a batch is over only once the queue has drained.
        loop = f"for _ in range({CALLS_PER_BATCH}): "
        times = interleaved({"ours": loop + ours, "theirs": f"{loop}{theirs}\nms.runtime.synchronize()"}, scope)
        micros = [times[side] / CALLS_PER_BATCH * 1e6 for side in ("ours", "theirs")]
        rows.append((name, *(f"{time:.2f}" for time in micros), f"{micros[1] / micros[0]:.1f}x"))
    print(f"MindSpore {ms.__version__}\n")
    print_table(("call", "pyboost, µs", "MindSpore, µs", "faster by"), rows)


if __name__ == "__main__":
    main()
