"""Rewrites the list of ops in docs/ops.md from the op files and the registry: `python docs/generate_ops.py`."""

import re
import textwrap
from pathlib import Path

import pyboost as pb
import pyboost.npusim  # Importing it registers its kernels.
from pyboost.dispatcher.call.op import ANY_DEVICE, OPS
from pyboost.dispatcher.schema.loader import read_schemas

PAGE = Path(__file__).with_name("ops.md")
MARKER = "<!-- generate_ops.py writes all that follows. -->\n"
FUNCTIONS = {
    "DivMod": "div",
    "Empty": "empty",
    "EmptyLike": "empty_like",
    "GroupNorm": "group_norm",
    "Identity": "clone",
    "InplaceCopy": "copy_",
    "InplaceIndexAdd": "index_add_",
    "LayerNormExt": "layer_norm",
    "MaskedSelect": "masked_select",
    "MatMul": "mm",
    "MatMulExt": "matmul",
    "Max": "max",
    "MeanExt": "mean",
    "Meshgrid": "meshgrid",
    "Min": "min",
    "Mul": "mul",
    "NewEmpty": "new_empty",
    "NewOnes": "new_ones",
    "NewZeros": "new_zeros",
    "NonZero": "nonzero",
    "Pad": "pad",
    "PixelShuffle": "pixel_shuffle",
    "PowScalarTensor": "pow",
    "PowTensorScalar": "pow",
    "ProdExt": "prod",
    "Reshape": "reshape",
    "Round": "round",
    "SearchSorted": "searchsorted",
    "SiLU": "silu",
    "SumExt": "sum",
    "Tile": "tile",
    "UniqueConsecutive": "unique_consecutive",
}


def devices(name: str) -> str:
    kernels = OPS[name].kernels
    return "all" if ANY_DEVICE in kernels else ", ".join(device for device in ("cpu", "npusim") if device in kernels)


def summary(name: str) -> str:
    function = f"`pb.{FUNCTIONS[name]}`" if name in FUNCTIONS else ""
    rows = sum(len(kernel.rows) for kernel in OPS[name].kernels.get("npusim", ()))
    return f"| [{name}](#{name.lower()}) | {function} | {devices(name)} | {rows or ''} |"


def entry(schema) -> str:
    written = [f"`{argument.name}`" for argument in schema.args if argument.written]
    paragraphs = [schema.doc + (f" Writes to {' and '.join(written)}." if written else "")]
    if schema.differences:
        paragraphs.append(f"**Differences.** {schema.differences}")
    unbreakable = re.sub(r"(?<!,) ", "\0", str(schema))  # A line may end only after a comma.
    signature = textwrap.fill(unbreakable, 110, subsequent_indent="    ", break_on_hyphens=False).replace("\0", " ")
    prose = (textwrap.fill(paragraph, 120, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join([f"### {schema.name}", f"```\n{signature}\n```", *prose])


def render() -> str:
    """The whole page, with the text before the marker kept as it is."""
    schemas = sorted(read_schemas(Path(pb.__file__).with_name("ops_yaml")), key=lambda schema: schema.name.lower())
    header = ["| Op | Function | Kernels | npusim rows |", "|---|---|---|---|"]
    blocks = ["## All ops", "\n".join(header + [summary(schema.name) for schema in schemas])]
    for title, is_comm in (("## Compute ops", False), ("## Communication ops", True)):
        blocks += [title, *(entry(schema) for schema in schemas if schema.is_comm_op == is_comm)]
    introduction = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return introduction + MARKER + "\n" + "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
