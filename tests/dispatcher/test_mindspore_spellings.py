"""The less common ways in which MindSpore's op files and callers spell things."""

import numpy as np
import pytest
import torch

import pyboost as pb
from pyboost.dispatcher.call.generate import generate
from pyboost.dispatcher.call.op import OPS


@pytest.fixture
def declare_argument(declare):
    """Declares an op of one argument that returns what its function gets, and gives its runner."""

    def declare_argument(fields, name="x"):
        declare(f"echo:\n  returns: {{}}\n  args:\n    {name}: {{{fields}}}\n", replace=True)
        pb.register("Echo", "cpu")(lambda op, value: value)
        return pb.OpRunner("Echo")

    return declare_argument


def test_a_name_may_start_with_an_underscore(declare, device):
    declare("""
        widen:
          args: {_x: {dtype: tensor}, _embedding_dim: {dtype: int, default: 1}}
          returns: {_y: {dtype: tensor}}
        """)
    pb.register("Widen", "cpu")(lambda op, _x, _embedding_dim: _x.repeat(_embedding_dim))
    x = torch.ones(2, device=device)
    for op in pb.OpRunner("Widen"), torch.ops.pyboost.Widen:
        assert [len(op(x)), len(op(x, 2)), len(op(_x=x, _embedding_dim=3))] == [2, 4, 6]


def test_no_argument_can_hide_a_name_of_the_generated_code(declare):
    types = ["tensor", "int", "float", "bool", "str", "number", "TypeId", "Device", "tuple[int]", "tuple[tuple[int]]"]
    args = "".join(f"a{index}: {{dtype: '{each}'}}, " for index, each in enumerate(types))
    declare(f"every_type: {{args: {{{args}reduction: {{dtype: int, arg_handler: str_to_enum}}}}, returns: {{}}}}")
    op = OPS["EveryType"]
    function = generate(op)
    code = function.__code__
    own = {*code.co_varnames, *code.co_freevars, *(set(code.co_names) & set(function.__globals__))} - set(op.names)
    assert "__op" in own
    for name in own:
        with pytest.raises(pb.PyboostError, match=f"'{name}' cannot be a name"):
            declare(f"other: {{args: {{{name}: {{dtype: int}}}}, returns: {{}}}}")


@pytest.mark.parametrize(
    ("spelt", "usual"),
    [
        ("dtype: Tensor", "dtype: tensor"),
        ("dtype: Bool", "dtype: bool"),
        ("dtype: 'Tuple[Tensor]'", "dtype: 'tuple[tensor]'"),
        ("dtype: typeid", "dtype: TypeId"),
        ("dtype: 'tuple[any]'", "dtype: tuple"),
        ("dtype: 'list[Any]'", "dtype: list"),
        ("dtype: Number, type_cast: Tensor", "dtype: number, type_cast: tensor"),
        ("dtype: tuple, type_cast: 'list[any]'", "dtype: tuple"),
    ],
)
def test_other_spellings_of_a_type(declare_argument, spelt, usual):
    assert declare_argument(spelt).schema.args == declare_argument(usual).schema.args


@pytest.mark.parametrize("wrong", ["Tensr", "Boolean", "any", "'tuple[anything]'", "'tuple[any'"])
def test_a_misspelt_type_is_still_refused(declare_argument, wrong):
    for fields in f"dtype: {wrong}", f"dtype: int, type_cast: {wrong}":
        with pytest.raises(pb.PyboostError, match=r"ops.yaml:4: unknown type"):
            declare_argument(fields)


@pytest.mark.parametrize(
    ("fields", "default"),
    [
        ("dtype: 'tuple[int]', default: 1", (1,)),
        ("dtype: 'list[int]', default: -1", (-1,)),
        ("dtype: 'tuple[float]', default: 1", (1.0,)),
        ("dtype: 'tuple[bool]', default: False", (False,)),
        ("dtype: 'tuple[int]', default: 0, type_cast: tensor", (0,)),
        ("dtype: 'tuple[int]', default: 1, arg_handler: to_pair", (1, 1)),
    ],
)
def test_one_item_as_the_default_of_a_sequence(declare_argument, fields, default):
    assert repr(declare_argument(fields)()) == repr(default)


def test_such_a_default_changes_nothing_else(declare_argument):
    with pytest.raises(pb.ArgumentTypeError, match="Echo: x must be a tuple or list"):
        declare_argument("dtype: 'tuple[int]', default: 1")(2)
    with pytest.raises(pb.PyboostError, match=r"ops.yaml:4: bad default: x\[0\] must be an int"):
        declare_argument("dtype: 'tuple[int]', default: 1.5")


@pytest.mark.parametrize("default", ["\"'VALID'\"", "VALID", "Valid"])
def test_an_enum_word_matches_in_any_case(declare_argument, default):
    op = declare_argument(f"dtype: int, arg_handler: str_to_enum, default: {default}", "pad_mode")
    assert (op(), op("SAME"), op(pb.StringImm("Full"))) == (2, 1, 3)
    with pytest.raises(pb.PyboostError, match=r"pad_mode must be one of .* but got 'SANE'"):
        op("SANE")


def test_the_built_in_enums_do_too(device):
    a, b = torch.tensor([7, -7], device=device), torch.tensor([2, 3, 4], device=device)
    assert pb.meshgrid(a, b, indexing="XY")[0].tolist() == [[7, -7]] * 3
    assert pb.div(a, 2, "FLOOR").tolist() == [3, -4]


@pytest.mark.parametrize("name", ["Cpu", "ASCEND", "META"])
def test_the_names_of_devices_keep_their_case(name):
    with pytest.raises(pb.PyboostError, match=f"Empty: device is '{name}'"):
        pb.empty(2, device=name)


def test_the_id_of_meta():
    assert pb.OpRunner("Empty")((2,), None, pb.Int64Imm(4)).is_meta
    with pytest.raises(pb.PyboostError, match=r"device is 5, which is not the id of a device \(0 to 4\)"):
        pb.empty(2, device=5)


def test_empty_and_empty_like_end_with_pin_memory():
    x = torch.ones(2)
    for name, first in ("Empty", (2,)), ("EmptyLike", x):
        assert pb.OpRunner(name)(first, None, None, False).shape == (2,)
        with pytest.raises(pb.ArgumentValueError, match=f"{name}: pin_memory is True, but only CPU memory"):
            pb.OpRunner(name).infer(first, None, "meta", True)
    with pytest.raises(pb.ArgumentTypeError, match="NewEmpty: got 5 arguments"):
        pb.OpRunner("NewEmpty")(x, (2,), None, None, False)


OP = "{}:\n  args: {{x: {{dtype: tensor}}}}\n  returns: {{y: {{dtype: tensor}}}}\n"
DESCRIPTION = "magnitude:\n  description: |\n    The size of each element.\n\n    Args:\n        x (Tensor): any.\n"


def test_a_description_declares_nothing(tmp_path):
    (tmp_path / "magnitude_op.yaml").write_text(OP.format("magnitude"))
    (tmp_path / "magnitude_doc.yaml").write_text(DESCRIPTION)
    (tmp_path / "unwritten_doc.yaml").write_text("")
    assert pb.load_ops(tmp_path) == ["Magnitude"]
    assert pb.load_ops(tmp_path / "magnitude_doc.yaml") == []


def test_an_op_whose_name_ends_in_doc_is_no_description(tmp_path):
    (tmp_path / "embed_doc.yaml").write_text(OP.format("embed_doc"))
    assert pb.load_ops(tmp_path) == ["EmbedDoc"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"```yaml\n{OP.format('fenced')}```\n", "1: not valid YAML: .*Markdown fence"),
        (DESCRIPTION, "2: unknown key 'description'"),
        (OP.format("twice") + "  returns: {}\n", "4: duplicate key 'returns', first given on line 3"),
    ],
)
def test_what_an_op_file_still_may_not_hold(declare, text, message):
    with pytest.raises(pb.PyboostError, match=f"ops.yaml:{message}"):
        declare(text)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("dtype: float, type_cast: 'int, bool'", 1.0),
        ("dtype: float, type_cast: number", 1.0),
        ("dtype: int, type_cast: bool", 1),
        ("dtype: 'tuple[int]', type_cast: bool", (1,)),
    ],
)
def test_a_bool_may_be_declared_for_a_number(declare_argument, fields, expected):
    op = declare_argument(f"{fields}, default: True")
    assert {repr(op(*args)) for args in ([], [True], [np.True_], [pb.BoolImm(True)])} == {repr(expected)}


def test_a_bool_that_is_not_declared_is_refused(declare_argument):
    with pytest.raises(pb.ArgumentTypeError, match="x must be a float, but got True"):
        declare_argument("dtype: float, type_cast: int")(True)


@pytest.mark.parametrize("fields", ["type_cast: tensor", "arg_handler: _scalar_tensor_to_int"])
def test_any_integer_tensor_of_one_element_serves_for_an_int(declare_argument, fields, device):
    op = declare_argument(f"dtype: int, {fields}")
    for dtype in torch.int8, torch.int16, torch.int32, torch.uint8, torch.uint16, torch.uint32, torch.uint64:
        for shape in (), (1,), (1, 1, 1):
            assert repr(op(torch.full(shape, 7, dtype=dtype).to(device))) == "7"
    for wrong, message in [
        (torch.ones(1, 2, dtype=torch.int8), "must have one element"),
        (torch.ones(1, 0, dtype=torch.int8), "must have one element"),
        (torch.ones(1), "integer dtype, but is float32"),
        (torch.tensor(2**63, dtype=torch.uint64), "does not fit in 64 bits"),
    ]:
        with pytest.raises(pb.PyboostError, match=f"Echo: x .*{message}"):
            op(wrong.to(device))


def test_so_does_any_tensor_of_one_element_for_a_float(declare_argument):
    assert declare_argument("dtype: float, type_cast: tensor")(torch.full((1, 1), 0.5)) == 0.5


def test_a_number_as_the_default_of_a_tensor(declare, device):
    declare("seeded: {args: {x: {dtype: tensor}, seed: {dtype: tensor, default: 3}}, returns: {y: {dtype: tensor}}}")

    @pb.register("Seeded", device)
    def seeded(op, x, seed):
        assert (seed.dtype, seed.shape, seed.device) == (torch.int64, (), x.device)
        return x + seed.add_(1)

    pb.register_infer("Seeded")(lambda x, seed: pb.TensorSpec(x.shape, seed.dtype))
    op, x = pb.OpRunner("Seeded"), torch.ones(1, device=device)
    assert [op(x).item(), op(x).item(), op(x, torch.tensor(7, device=device)).item()] == [5, 5, 9]
    assert torch.ops.pyboost.Seeded(x, torch.tensor(7, device=device)).item() == 9
    assert op.infer(x).dtype == torch.int64
    with pytest.raises(pb.ArgumentTypeError, match="seed must be a tensor, but got 7"):
        op(x, 7)
