"""Turns op files into schemas."""

import ast
import dataclasses
import keyword
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import PyboostError, SchemaError, describe
from ..signals import unless_interrupt
from ..text import suggest
from .convert import converter
from .enums import DTYPE_BY_NAME, WORDS_BY_ARGUMENT
from .model import Argument, AtenCall, Cast, Kind, OpSchema, Result, Type
from .values import Number, as_int, as_number
from .yaml_tree import Node, read_documents, reading

# Keys that mean nothing here are listed too: MindSpore's files must load, and a misspelt key must not.
_OP_KEYS = (
    *("args", "args_signature", "returns", "view", "dispatch", "class", "non-differentiable", "doc", "differences"),
    *("graph_view", "function", "labels", "bprop_expander", "composite", "gen_opapi", "aten"),
    "public",
)
_ARGUMENT_KEYS = ("dtype", "default", "type_cast", "arg_handler", "prim_init", "disable_tensor_to_scalar", "added")
_SIGNATURE_KEYS = ("rw_write", "rw_read", "rw_ref", "dtype_group")
_RESULT_KEYS = ("dtype", "inplace", "type_cast")
_DISPATCH_KEYS = ("enable", "CPU", "GPU", "Ascend", "is_comm_op", "InternalOpAscend", "meta")
_NAMING_KEYS = ("name", "disable")

_ITEM_KINDS = {
    "tensor": Kind.TENSOR,
    "int": Kind.INT,
    "float": Kind.FLOAT,
    "bool": Kind.BOOL,
    "str": Kind.STR,
    "number": Kind.NUMBER,
}
_TYPES = {
    **{name: Type(kind) for name, kind in _ITEM_KINDS.items()},
    **{f"{box}[{name}]": Type(kind, 1) for box in ("tuple", "list") for name, kind in _ITEM_KINDS.items()},
    **dict.fromkeys(("tuple", "list", "tuple[any]", "list[any]"), Type(Kind.ANY, 1)),
    "tuple[tuple[int]]": Type(Kind.INT, 2),
    "list[list[int]]": Type(Kind.INT, 2),
    "TypeId": Type(Kind.DTYPE),
    "type": Type(Kind.DTYPE),
    "Device": Type(Kind.DEVICE),
}
_TYPES_IN_LOWER_CASE = {name.lower(): found for name, found in _TYPES.items()}
_HANDLER_CASTS: dict[str, set[Cast]] = {
    "dtype_to_type_id": set(),
    "str_to_enum": set(),
    "_normalize_int_sequence": {Cast.ITEM},
    **{f"to_{name}": {Cast.PAIR} for name in ("pair", "2d_paddings")},
    **{
        f"to_{name}": {Cast.PAIR, Cast.LAST_TWO}
        for name in ("kernel_size", "strides", "dilations", "rates", "output_padding")
    },
    **{f"_scalar_tensor_to_{name}": {Cast.TENSOR} for name in ("scalar", "int", "float")},
}
_SPELLED_DEFAULTS = {
    "true": True,
    "false": False,
    "yes": True,
    "no": False,
    "on": True,
    "off": False,
    **{spelling: float("inf") for spelling in ("inf", ".inf", "float('inf')")},
    **{spelling: -float("inf") for spelling in ("-inf", "-.inf", "float('-inf')")},
}
_MAX_ARGUMENTS = 64
_MAX_DEFAULT_LENGTH = 256


def read_schemas(path: Path) -> list[OpSchema]:
    """The ops that a file declares, or that the `.yaml` and `.yml` files in a folder do."""
    schemas = []
    for file in _op_files(path):
        ops = [op for document in read_documents(file) for op in document.mapping("an op file").items()]
        if file.stem.endswith("_doc"):  # MindSpore keeps an op's description in such a file, under the op's name.
            ops = [(key, node) for key, node in ops if node.mapping(describe(key)).keys() & {"args", "returns"}]
        elif not ops:
            raise SchemaError(f"{file}:1: the file declares no op")
        schemas += [_schema(key, node) for key, node in ops]
    return schemas


def _op_files(path: Path) -> list[Path]:
    with reading(path):
        if not path.is_dir():
            return [path]
        files = [file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml")]
    if not (files := sorted(file for file in files if not file.name.startswith("."))):
        raise SchemaError(f"{path}: the folder has no .yaml file")
    return files


def _schema(key: str, node: Node) -> OpSchema:
    _check_name(key, node)
    fields = node.mapping(f"op {key!r}", _OP_KEYS)
    for required in ("args", "returns"):
        if required not in fields:
            raise node.error(f"op {key!r} has no {required!r}")

    def section(name: str, keys: tuple[str, ...]) -> dict[str, Node]:
        return fields[name].mapping(repr(name), keys) if name in fields else {}

    def flag(name: str, among: dict[str, Node] = fields) -> bool:
        return name in among and among[name].flag(repr(name))

    def prose(name: str) -> str:
        return " ".join(fields[name].text(repr(name)).split()) if name in fields else ""

    declared = fields["args"].mapping("'args'")
    if len(declared) > _MAX_ARGUMENTS:
        raise fields["args"].error(f"an op may have {_MAX_ARGUMENTS} arguments at most")
    signature = section("args_signature", _SIGNATURE_KEYS)
    access = {role: _names(signature[role], role, declared) for role in _SIGNATURE_KEYS[:3] if role in signature}
    returns = tuple(_result(*entry, declared) for entry in fields["returns"].mapping("'returns'").items())
    written = {*access.get("rw_write", ()), *(result.inplace for result in returns)}

    section("function", _NAMING_KEYS)
    name = "".join(word.capitalize() for word in key.split("_"))
    if given := section("class", _NAMING_KEYS).get("name"):
        name = given.text("the class name")
    _check_name(name, given or node)
    if "public" in fields:
        _check_name(prose("public"), fields["public"])

    return OpSchema(
        name=name,
        args=tuple(_argument(*entry, written=entry[0] in written) for entry in declared.items()),
        returns=returns,
        dtype_groups=_dtype_groups(signature["dtype_group"], declared) if "dtype_group" in signature else (),
        view=flag("view"),
        is_comm_op=flag("is_comm_op", section("dispatch", _DISPATCH_KEYS)),
        differentiable=not flag("non-differentiable"),
        public=prose("public"),
        aten=tuple(_aten_calls(fields["aten"], list(declared))) if "aten" in fields else (),
        doc=prose("doc"),
        differences=prose("differences"),
        file=node.file,
        line=node.line,
    )


def _aten_calls(node: Node, names: list[str]) -> Iterator[AtenCall]:
    for text in re.findall(r"(?:\([^()]*\)|[^,])+", ",".join(node.words("'aten'"))):
        form = re.fullmatch(r"([^\s()]+)(?:\((.*)\))?( +unshared)?", text.strip())
        given = form[2].replace(",", " ").split() if form and form[2] is not None else names
        if not form or (given != ["..."] and len(set(given) & set(names)) < len(given)):
            raise node.error(f"aten has {describe(text)}, but takes an op's name, then any of ({', '.join(names)})")
        yield AtenCall(form[1], None if given == ["..."] else tuple(map(names.index, given)), not form[3])


def _check_name(name: str, node: Node, of_value: bool = False) -> None:
    """Names are the only text that reaches generated code, whose own names all start with two underscores."""
    bare = name.removeprefix("_") if of_value else name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,127}", bare) or keyword.iskeyword(name):
        first = "a letter, or one underscore and a letter" if of_value else "a letter"
        rule = f"use {first}, then letters, digits and underscores, and no Python keyword"
        raise node.error(f"{describe(name)} cannot be a name: {rule}")


def _names(node: Node, what: str, declared: dict[str, Node]) -> list[str]:
    names = node.words(repr(what))
    for name in names:
        if name not in declared:
            raise node.error(f"{what} names {describe(name)}, which is no argument{suggest(name, declared)}")
    return names


def _dtype_groups(node: Node, declared: dict[str, Node]) -> tuple[tuple[str, ...], ...]:
    text = ", ".join(node.words("'dtype_group'"))
    groups = re.findall(r"\(([^()]*)\)", text)
    if re.sub(r"\([^()]*\)", "", text).strip(", "):
        raise node.error(f"dtype_group must look like '(a, b), (c, d)', not {describe(text)}")
    return tuple(tuple(_names(node._replace(value=group), "dtype_group", declared)) for group in groups)


def _type(text: str, node: Node) -> Type:
    if (found := _TYPES_IN_LOWER_CASE.get(text.replace(" ", "").lower())) is None:
        raise node.error(f"unknown type {describe(text)}{suggest(text, _TYPES)}")
    return found


def _typed_fields(what: str, node: Node, keys: tuple[str, ...]) -> tuple[Type, dict[str, Node]]:
    fields = node.mapping(what, keys)
    if "dtype" not in fields:
        raise node.error(f"{what} has no 'dtype'")
    return _type(fields["dtype"].text("'dtype'"), fields["dtype"]), fields


def _result(name: str, node: Node, declared: dict[str, Node]) -> Result:
    _check_name(name, node, of_value=True)
    result_type, fields = _typed_fields(f"result {name!r}", node, _RESULT_KEYS)
    aliased = _names(fields["inplace"], "inplace", declared) if "inplace" in fields else []
    if len(aliased) > 1:
        raise fields["inplace"].error("inplace must name one argument")
    return Result(name, result_type, aliased[0] if aliased else None)


def _argument(name: str, node: Node, written: bool) -> Argument:
    _check_name(name, node, of_value=True)
    declared, fields = _typed_fields(f"argument {name!r}", node, _ARGUMENT_KEYS)
    casts: set[Cast] = set()
    if alternatives := fields.get("type_cast"):
        for text in alternatives.words("'type_cast'"):
            casts |= _casts(_type(text, alternatives), declared)

    words: tuple[str, ...] = ()
    if handler_node := fields.get("arg_handler"):
        handler = handler_node.text("'arg_handler'")
        if handler not in _HANDLER_CASTS:
            raise handler_node.error(f"unknown arg_handler {describe(handler)}{suggest(handler, _HANDLER_CASTS)}")
        casts |= _HANDLER_CASTS[handler]
        if handler == "dtype_to_type_id":
            declared = Type(Kind.DTYPE)
        elif handler == "str_to_enum":
            words = WORDS_BY_ARGUMENT.get(name, ())
            # An enum whose ids are not known here keeps its word.
            declared = Type(Kind.DEVICE if name == "device" else Kind.ENUM if words else Kind.STR)

    argument = Argument(name, declared, casts=frozenset(casts), words=words, written=written)
    if (default := fields.get("default")) is None:
        return argument
    value = _literal(default, declared.kind)
    if declared.depth == 1 and isinstance(value, (int, float)) and Cast.PAIR not in casts:
        value = (value,)  # A default may be one item even where a call may not.
    try:
        if declared == Type(Kind.TENSOR) and isinstance(value, Number) and Cast.NUMBER not in casts:
            value = (as_int if type(value) is int else as_number)(value, name)  # Each call makes a tensor of it.
        elif value is not None:
            value = converter(argument)(value)
    except PyboostError as error:
        raise default.error(f"bad default: {error}") from None
    return dataclasses.replace(argument, default=value)


def _casts(given: Type, declared: Type) -> set[Cast]:
    if declared == Type(Kind.TENSOR):
        return set() if given == declared else {Cast.SEQUENCE if given.depth else Cast.NUMBER}
    if given == Type(Kind.TENSOR) and declared.kind is not Kind.TENSOR:
        return {Cast.TENSOR}
    casts = {Cast.ITEM} if given.depth < declared.depth else set()
    is_bool = given.kind is Kind.BOOL or given == Type(Kind.NUMBER)
    return casts | {Cast.BOOL} if is_bool and declared.kind in (Kind.INT, Kind.FLOAT) else casts


def _literal(node: Node, kind: Kind) -> Any:
    """The value of a default, which is Python source text. Only literals are read; nothing is run."""
    if node.size > _MAX_DEFAULT_LENGTH:
        raise node.error(f"a default may have {_MAX_DEFAULT_LENGTH} characters at most")
    if isinstance(node.value, list):
        return tuple(_literal(item, kind) for item in node.value)
    text = node.text("'default'")
    if node.is_null or text == "None":
        return "" if kind is Kind.STR and not text else None
    if kind is Kind.DTYPE and (name := text.rpartition(".")[2].rstrip("_")) in DTYPE_BY_NAME:
        return DTYPE_BY_NAME[name]
    if kind in (Kind.STR, Kind.ENUM, Kind.DEVICE) and not text.startswith(("'", '"', "(", "[")):
        # YAML has eaten the quotes of `default: 'xy'`.
        return int(text) if kind is not Kind.STR and text.isdecimal() else node.value
    if text.lower() in _SPELLED_DEFAULTS:
        return _SPELLED_DEFAULTS[text.lower()]
    try:
        return ast.literal_eval(text)
    except unless_interrupt(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise node.error(f"the default {describe(text)} is not a Python literal") from None
