"""What is installed: the devices, and the kernels of each."""

from typing import Any

from ..dispatcher import PyboostError, plugins
from ..dispatcher.call.op import ANY_DEVICE, Op
from ..dispatcher.errors import UnknownNameError, dtype_name
from ..dispatcher.schema.enums import DEVICE_ALIASES
from ..dispatcher.text import suggest
from .output import stdout_to_stderr


def load_plugins(only: str | None = None) -> dict[str, str | None]:
    """Imports the plugins, which registers their kernels. Returns, for each device, why it is broken, if it is."""
    names = ["cpu", *plugins.installed()]
    if only is not None:
        only = DEVICE_ALIASES.get(only, only)
        if only not in names:
            raise UnknownNameError(f"there is no device named {only!r}{suggest(only, names)}")
    problems: dict[str, str | None] = dict.fromkeys([only] if only else names)
    for name in [name for name in problems if name != "cpu"]:
        try:
            with stdout_to_stderr():
                plugins.load(name)
        except PyboostError as error:
            if only:
                raise
            problems[name] = " ".join(str(error).split())
    return problems


def kernels_of(op: Op, device: str) -> list[dict[str, Any]]:
    """The kernels that serve `op` on `device`: its own, or else those that serve every device."""
    return [
        {
            "device": device,
            "function": _name_of(kernel.function),
            "dtypes": sorted(map(dtype_name, kernel.dtypes)) if kernel.dtypes else None,
            "rows": [str(row) for row in kernel.rows],
            "portable": device not in op.kernels,
        }
        for kernel in op.kernels.get(device) or op.kernels.get(ANY_DEVICE, ())
    ]


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    return f"{function.__module__}.{getattr(function, '__name__', type(function).__name__)}"
