import dataclasses

import pytest
import torch

import pyboost as pb
from pyboost.dispatcher.call.op import OPS

FILE = """\
# every key of the format
window_sum:
  args:
    input:
      dtype: tensor
      type_cast: number
      disable_tensor_to_scalar: True
    stride:
      dtype: tuple[int]
      default: 1
      type_cast: int, list[int]
    window:
      dtype: tuple[int]
      default: (2, 3)
      arg_handler: to_kernel_size
    padding:
      dtype: int
      default: "'valid'"
      arg_handler: str_to_enum
      prim_init: True
    eps:
      dtype: float
      default: 1e-5
    dtype:
      dtype: TypeId
      default: mstype.int64
      arg_handler: dtype_to_type_id
    bias:
      dtype: tensor
      default: None
    exact:
      dtype: bool
      default: False
  args_signature:
    rw_read: input, bias
    dtype_group: (input, bias)
  returns:
    output:
      dtype: tensor
  class:
    name: WindowSUM
  function:
    disable: True
  labels:
    anything: (1, 0)
  graph_view: False
  bprop_expander: False
  composite: True
  gen_opapi: False
  dispatch:
    enable: True
    Ascend: WindowSumAscend
    GPU: None
"""


def test_a_file_becomes_a_frozen_schema_that_knows_its_place(declare, tmp_path):
    assert declare(FILE) == ["WindowSUM"]
    schema = pb.OpRunner("WindowSUM").schema
    assert [argument.default for argument in schema.args[1:]] == [(1,), (2, 3), 2, 1e-5, torch.int64, None, False]
    assert (schema.file, schema.line, schema.dtype_groups) == (str(tmp_path / "ops.yaml"), 2, (("input", "bias"),))
    with pytest.raises(dataclasses.FrozenInstanceError):
        schema.name = "Other"


def test_a_loaded_op_needs_only_its_customize_function(declare):
    declare(FILE)
    op = pb.OpRunner("WindowSUM")
    with pytest.raises(NotImplementedError, match="WindowSUM: it has no customize function for cpu"):
        op(torch.ones(1))
    pb.register("WindowSUM", device="cpu")(lambda op, *args: args[1:])
    assert op(2.0, 3, (1, 1, 4, 5), "same", eps=1) == ((3,), (4, 5), 1, 1.0, torch.int64, None, False)
    assert op(torch.ones(1), window=7)[:2] == ((1,), (7, 7))


@pytest.mark.parametrize(
    "restyle",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"%YAML 1.1\n---\n{text}...\n",
        lambda text: text.replace("  ", "    ").replace("\n", "  # note\n\n"),
        lambda text: text.replace("True", "yes").replace("False", "false").replace("default: None", "default: null"),
        lambda text: text.replace("\"'valid'\"", "'valid'").replace("(2, 3)", "[2, 3]"),
        lambda text: text.replace("int, list[int]", "[int, 'list[int]']").replace("tensor\n", '"tensor"\n'),
        lambda text: text.replace("output:\n      dtype: tensor", "output: {dtype: tensor}"),
        lambda text: (
            text.replace("  labels:\n    anything: (1, 0)\n", "")
            .replace("  args:\n", "  labels: &t {dtype: tensor}\n  args:\n")
            .replace("      dtype: tensor\n", "      <<: *t\n")
        ),
    ],
)
def test_ordinary_yaml_styles_give_the_same_schema(declare, restyle):
    declare(FILE)
    expected = pb.OpRunner("WindowSUM").schema
    declare(restyle(FILE), replace=True)
    assert pb.OpRunner("WindowSUM").schema == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("type_cast: number", "typecast: number", "6: unknown key 'typecast' .* did you mean 'type_cast'"),
        ("  returns:", "  return:", "37: unknown key 'return' .* did you mean 'returns'"),
        ("enable:", "enabled:", "51: unknown key 'enabled'"),
        ("dtype: float", "dtype: flaot", "22: unknown type 'flaot'; did you mean 'float'"),
        ("to_kernel_size", "to_kernel", "15: unknown arg_handler 'to_kernel'"),
        ("    exact:", "    eps:", "31: duplicate key 'eps', first given on line 21"),
        ("input, bias\n", "input, bais\n", "35: rw_read names 'bais'"),
        ("(input, bias)", "(input, bias", "36: dtype_group must look like"),
        ("      dtype: float\n", "", "21: argument 'eps' has no 'dtype'"),
        ("1e-5", "'\"small\"'", "23: bad default: eps must be a float"),
        ("'valid'", "'vaild'", "18: bad default: padding must be one of"),
        ("    eps:", "\teps:", "21: not valid YAML.*line 21 has a tab"),
        ("  args:", "  args:\xa0", "4: not valid YAML.*line 3 has a no-break space"),
        ("dtype: tensor\n  class", "dtype:\xa0tensor\n  class", r"38: .* but is the text 'dtype:\\xa0tensor'"),
        ("1e-5", "__import__('os').getpid()", "23: the default .* is not a Python literal"),
        ("1e-5", "!!python/name:os.getpid ''", "23: the tag .* is not allowed"),
        ("1e-5", "*nowhere", "23: the alias"),
        ("    eps:", "    'x=print(1)':", "21: .* cannot be a name"),
        ("    eps:", "    lambda:", "21: 'lambda' cannot be a name"),
        ("    eps:", "    __op:", "21: '__op' cannot be a name"),
        ("WindowSUM", '"A():pass\\ndef B"', "41: .* cannot be a name"),
        ("WindowSUM", "_Window", "41: '_Window' cannot be a name"),
        ("WindowSUM", "Mul", r"2: the name 'Mul' is taken by the op at .*mul.yaml:1; pass replace=True"),
        ("(1, 0)", "[" * 40 + "]" * 40, "45: nested deeper than 32"),
        ("(1, 0)", "[" * 100_000, "45: .*nest"),
        ("(1, 0)", "x" * 1_000_000, "1: an op file may not be larger than 1 MB"),
        (
            "(1, 0)",
            "&a0 [x]" + "".join(f"\n    k{n}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(20)),
            r"\d+: aliases swell",
        ),
        ("1e-5", "[&a [" + "1, " * 20 + "], " + "*a, " * 20 + "]", "23: a default may have 256"),
        (FILE, ("---\nx: [&a " + "y" * 9000 + ", *a" * 150 + "]\n") * 2, "4: aliases swell"),
        (FILE, "", "1: the file declares no op"),
        (FILE, "- a list", "1: an op file must be a mapping"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_file_is_reported_with_its_line_and_declares_nothing(declare, old, new, message):
    before = dict(OPS)
    with pytest.raises(ValueError, match=f"ops.yaml:{message}") as caught:
        declare(FILE.replace(old, new))
    assert isinstance(caught.value, pb.PyboostError) and before == dict(OPS)


def test_text_that_is_not_unicode(declare):
    with pytest.raises(pb.PyboostError, match=r"ops.yaml:2: not UTF-8"):
        declare(b"a:\n  doc: caf\xe9 au lait\n")


def test_a_folder_loads_whole_or_not_at_all(tmp_path):
    (tmp_path / "a.yaml").write_text("first_one: {args: {}, returns: {}}")
    (tmp_path / "b.yml").write_text("first_one: {args: {}, returns: {}}")
    with pytest.raises(pb.PyboostError, match=r"b.yml:1: the name 'FirstOne' is taken"):
        pb.load_ops(tmp_path, replace=True)
    assert "FirstOne" not in OPS
    (tmp_path / "b.yml").write_text("second_one: {args: {}, returns: {}}")
    assert pb.load_ops(str(tmp_path)) == ["FirstOne", "SecondOne"]
    with pytest.raises(FileNotFoundError, match=r"absent\.yaml"):
        pb.load_ops(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("path", "message"),
    [("a\0b", r"'a\\x00b' cannot be a path"), ("a\ud800", "cannot be a path"), ("a" * 5000, "aaa: File name too long")],
    ids=["null", "surrogate", "long"],
)
def test_a_path_that_the_system_refuses(path, message):
    with pytest.raises(pb.PyboostError, match=message):
        pb.load_ops(path)


def test_text_and_builtin_names_stay_data(declare):
    declare("""
        echo:
          doc: '\"\"\"; raise SystemExit #'
          args:
            type: {dtype: str, default: "'); raise SystemExit; (\\\\''"}
            tuple: {dtype: "tuple[int]"}
            self: {dtype: int, default: 3}
            Echo: {dtype: int, default: 4}
          returns: {text: {dtype: str}}
        """)
    pb.register("Echo", device="cpu")(lambda op, *args: args)
    for _ in range(2):
        assert pb.OpRunner("Echo")(tuple=[1], self=5) == ("); raise SystemExit; ('", (1,), 5, 4)
        with pytest.raises(TypeError, match="Echo: the argument tuple is missing"):
            pb.OpRunner("Echo")("a")


@pytest.mark.parametrize("text", [" ", ", ", "null", ""])
def test_a_quoted_default_keeps_its_text(declare, text):
    declare(f"join: {{args: {{sep: {{dtype: str, default: '{text}'}}}}, returns: {{}}}}")
    assert pb.OpRunner("Join").schema.args[0].default == text


def test_replacing_keeps_functions_only_if_they_still_fit(declare):
    x = torch.ones(2)
    declare("tile: {args: {x: {dtype: tensor}, n: {dtype: 'tuple[int]'}}, returns: {y: {dtype: tensor}}}", replace=True)
    assert pb.OpRunner("Tile")(x, n=(2,)).shape == (4,)
    declare("tile: {args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}", replace=True)
    with pytest.raises(NotImplementedError, match="no customize function"):
        pb.OpRunner("Tile")(x)
    assert pb.tile(x, dims=3).shape == (6,)
