"""Draws short programs as source text, so that a case that differs can be read and typed in."""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F

from . import calls
from .records import BACKWARDS, MODES, Case, error_of, seed_of
from .tensors import Layout, dense_strides, extent, name_of

DTYPES = [torch.float32] * 12 + [torch.float64] * 3 + [torch.int64] * 2
DTYPES += [torch.int32, torch.uint8, torch.bool, torch.bfloat16, torch.float16, torch.complex64]
INTEGERS = [torch.bool] * 4 + [torch.int64] * 2 + [torch.int32, torch.uint8, torch.float32]
# Few shapes, so that cases meet each other's plans. Their sizes lie on both sides of the widths of vectors.
SHAPES = [(), (), (1,), (3,), (7,), (8,), (17,), (33,), (64,), (67,), (0,), (0, 3), (2, 0, 3), (1, 1), (1, 5), (5, 1)]
SHAPES += [(2, 3), (2, 3), (4, 4), (4, 4), (3, 16), (9, 35), (32, 64), (2, 3, 4), (3, 1, 5), (2, 8, 17), (2, 20, 24)]
SHAPES += [(2, 3, 4, 5), (2, 3, 4, 5), (2, 3, 1, 1), (1, 4, 3, 3), (2, 1, 3, 3), (2, 3, 2, 2, 2)]
LARGE = [(32767,), (32768,), (32769,), (130, 257), (3, 110, 101), (2, 8, 48, 48)]
# A chain does not follow its shapes, and these still fit each other after most steps.
SQUARE = [(4,), (3, 3), (4, 4), (4, 4), (17, 17), (3, 3, 3), (2, 2, 2, 2)]
# Each run takes another number from the same list: a plan must not keep the first.
NUMBERS = [[2, 3, -1, 0, 1, 7]] * 5 + [[0.5, -1.5, 0.1, 2.0, 1.0, 0.0, 1e-8, 0.999, 1 / 3]] * 8
NUMBERS += [[True, False], [1, 1.0, True], [300, -129, 2**24 + 1, 2**31, 2**53 + 1, 2**63, 2**64], [1j, 0.5 - 2j]]
NUMBERS += [[math.nan, -math.nan, math.inf, -math.inf, -0.0, 1e39, 1e-46, 70000.0]] * 2
NUMBERS += [[np.float64(0.1), np.float32(0.1), np.int64(3), np.bool_(True)]]
WRONG = ["None", "'a'", "1.5", "True", "9", "-9", "[]", "[1.5]", "(0, 0)", "(-2, 3)", "torch.float32", "Ellipsis"]
CHOICES = {
    "approximation": ["'none'", "'tanh'"],
    "attribute": ["T", "mT", "data", "real", "mH"],
    "comparison": ["==", "!=", "<", "<=", ">", ">="],
    "conversion": ["bool", "bool", "len", "len", "int", "float", "complex", "list"],
    "count": [0, 1, 1, 2, 2, 3, 5],
    "exponent": [2, 2, 2.0, 3, 0.5, -0.5, -1, -2, 0, 1, 1.7],
    "factory": ["zeros", "zeros", "ones", "ones", "empty", "rand", "randn"],
    "flag": [True, False],
    "format": [f"torch.{name}" for name in ("preserve_format", "contiguous_format", "channels_last")],
    "function": ["add", "sub", "mul", "div", "pow", "remainder"],
    "operator": ["+", "-", "*", "/"] * 7 + ["**", "**", "**", "//", "%", "&", "|", "^"],
    "order": [1, 2, 2, 3, 0, "float('inf')"],
    "pad_mode": ["'constant'", "'constant'", "'reflect'", "'replicate'", "'circular'"],
    "position": [0, 0, 0, 1, 1, -1, -1, 2, -2],
    "rounding": [None, "'floor'", "'trunc'"],
    "sign": ["-", "-", "+", "~"],
}
SYNTAX = {"attribute", "comparison", "conversion", "factory", "function", "operator", "options", "sign", "x"}


class Program:
    """Lines of source, and the layouts of their inputs. It is also the mapping that fills in `calls`' templates."""

    def __init__(self, draw, shapes, dtypes, chain=False):
        self.draw, self.chain = draw, chain
        self.layouts, self.numbers, self.lines, self.results = {}, {}, [], []
        self.shape = draw.choice(shapes)
        self.large = math.prod(self.shape) > 30000
        self.main_dtype = draw.choice(dtypes)
        self.special = self.chance(0.25)
        self.tracked = self.chance(0.85 if chain else 0.45)
        self.tidy = self.chance(0.35)  # As most calls of real programs are, and as the fastest paths want.
        self.faulty = self.chance(0.08)
        self.width = draw.choice([1, 3, 4, 17])
        self.x = self.tensor(self.shape, self.main_dtype)
        if chain or (self.tracked and self.chance(0.5)):
            self.x = self.add(f"{self.x}.clone()")  # A leaf would refuse to be written.

    def chance(self, probability):
        return self.draw.random() < probability

    def __getitem__(self, name):
        if name == "x":
            return self.x
        if self.faulty and name not in SYNTAX and self.chance(0.5):
            return self.draw.choice(WRONG) if self.chance(0.6) else self.tensor(self.draw.choice(SHAPES[:20]))
        return self.draw.choice(CHOICES[name]) if name in CHOICES else getattr(self, name)()

    def add(self, source):
        """Adds a line, and gives the name of its result."""
        if " = " in source or any(f" {operator}= " in source for operator in CHOICES["operator"]):
            self.lines.append((None, source))
            return self.x
        self.results.append(name := f"y{len(self.results)}")
        self.lines.append((name, source))
        return name

    def template(self, templates):
        return self.add(self.draw.choice(templates).format_map(self))

    def spell(self, signatures):
        name, parameters = self.draw.choice(signatures)
        owners = {"torch": torch, self.x: torch.Tensor, "F": F}
        spellings = [
            (owner, spelled)
            for owner, space in owners.items()
            for spelled in ([name, name, f"{name}_"] if owner == self.x else [name])
            if callable(getattr(space, spelled, None))
        ]
        owner, name = self.draw.choice(spellings)
        arguments, by_keyword = [], False
        for parameter in ["input={x}"] * (owner != self.x) + parameters:
            if parameter == "*" or (parameter.endswith("?") and self.chance(0.6)):
                by_keyword = True
                continue
            by_keyword = by_keyword or self.chance(0.12)
            parameter = parameter.removesuffix("?")
            arguments.append((parameter if by_keyword else parameter.partition("=")[2]).format_map(self))
        if owner == "torch" and self.chance(0.06):
            arguments.append(f"out={self.tensor(self.draw.choice([self.shape, (0,)]))}")
        if owner == "F" and self.chance(0.1):
            arguments.append("inplace=True")
        return self.add(f"{owner}.{name}({', '.join(arguments)})")

    def strides(self, shape):
        rank = len(shape)
        style = "dense" if self.tidy else self.draw.choice(["dense", "permuted", "last", "sliced", "expanded", "odd"])
        if style == "permuted":
            return dense_strides(shape, self.draw.sample(range(rank), rank))
        if style == "last" and rank > 1:
            return dense_strides(shape, [0, *range(2, rank), 1] if rank > 2 else [1, 0])
        if style == "sliced" and rank:
            if self.chance(0.5):
                return dense_strides((*shape[:-1], shape[-1] + 3))
            return tuple(2 * stride for stride in dense_strides(shape))
        if style == "expanded" and rank and not self.large:
            axis = self.draw.randrange(rank)
            strides = dense_strides((*shape[:axis], 1, *shape[axis + 1 :]))
            return (*strides[:axis], 0, *strides[axis + 1 :])
        odd = self.draw.choice([0, 1, 7]) if style == "odd" else None
        pairs = zip(shape, dense_strides(shape), strict=True)
        return tuple(stride if size > 1 or odd is None else odd for size, stride in pairs)

    def tensor(self, shape, dtype=None, below=None):
        dtype = dtype or (self.draw.choice(DTYPES) if self.chance(0.15) else self.main_dtype)
        layout = Layout(dtype, shape, self.strides(shape), special=self.special, below=below)
        first = self.layouts.get("a0")
        if first and first.shape == shape and self.chance(0.4):
            layout.strides = first.strides
        if not self.tidy:
            layout.offset = self.draw.choice([0, 0, 0, 1, 3])
            room = first.offset + extent(first.shape, first.strides) if first and first.dtype == dtype else 0
            # Threads would race over large tensors that overlap.
            if layout.offset + extent(shape, layout.strides) <= room > 0 and not self.large and self.chance(0.15):
                layout.inside = "a0"
        if self.tracked and (dtype.is_floating_point or dtype.is_complex) and self.chance(0.75):
            layout.kind = self.draw.choice(["leaf", "leaf", "parameter"])
        elif self.chance(0.08):
            layout.kind = self.draw.choice(["inference", "inference", "subclass"])
        self.layouts[name := f"a{len(self.layouts)}"] = layout
        return name

    def number(self):
        self.numbers[name := f"n{len(self.numbers)}"] = self.draw.choice(NUMBERS)
        return name

    def broadcastable(self):
        shape = self.shape
        some_ones = tuple(self.draw.choice([1, size]) for size in shape)
        return self.draw.choice([shape] * 6 + [(), shape[1:], shape[-1:], some_ones, (2, *shape)])

    def other(self):
        if self.chance(0.4 if self.chain else 0.07):
            return self.draw.choice(["a0", self.x, *self.results])
        return self.tensor(self.broadcastable())

    def twin(self):
        return self.tensor(self.shape)

    def operand(self):
        return self.number() if self.chance(0.35) else self.other()

    def fill(self):
        return self.number() if self.chance(0.7) else self.tensor(())

    def mask(self):
        return f"({self.x} > 0)" if self.chain else self.tensor(self.broadcastable(), torch.bool)

    def row(self):
        return self.tensor(self.shape[1:])

    def several(self):
        others = [self.draw.choice([self.twin, self.twin, self.other])() for _ in range(self.draw.randrange(4))]
        others += [self.tensor((0,))] if self.chance(0.05) else []  # `cat` skips it, whatever the others' shape.
        return self.draw.choice(["[{}]", "({},)"]).format(", ".join([self.x, *others]))

    def vector(self):
        return self.tensor(self.shape[-1:])

    def matrix(self):
        return self.tensor((*self.shape[-1:], self.columns()))

    def batch(self):
        return self.tensor((*self.shape[:-2], *self.shape[-1:], self.columns()))

    def right(self):
        return self.draw.choice([self.vector, self.matrix, self.matrix, self.batch])()

    def weight(self):
        return self.tensor((self.columns(), *self.shape[-1:]))

    def product(self):
        return self.tensor((*self.shape[:-1], self.columns()))

    def bias(self):
        return self.tensor(self.draw.choice([(self.columns(),)] * 4 + [(), (1,), (*self.shape[:-1], self.columns())]))

    def columns(self):
        return self.shape[-1] if self.chain else self.width

    def rows(self):
        return self.tensor(self.draw.choice([(), (1,), (3,)]), torch.int64, below=min(self.shape, default=1))

    def labels(self):
        return self.tensor(self.shape[:1], torch.int64, below=self.shape[-1])

    def dim(self):
        rank = max(len(self.shape), 1) + self.chance(0.05)
        return self.draw.randrange(-rank, rank)

    def dims(self):
        if self.chance(0.6):
            return self.dim()
        return self.draw.choice([(self.dim(),), [self.dim()], (0, -1), [self.dim(), self.dim()], (), None])

    def dtype(self):
        return f"torch.{name_of(self.draw.choice([self.main_dtype, *DTYPES[10:]]))}"

    def size(self):
        shape = self.draw.choice([self.shape, self.draw.choice(SHAPES)])
        return self.draw.choice([shape, list(shape), f"{self.x}.shape"])

    def reshaped(self):
        shape, count = self.shape, math.prod(self.shape)
        merged = (math.prod(shape[:2]), *shape[2:])
        return self.draw.choice([(-1,), [count], shape, shape[::-1], merged, (1, *shape), (*shape[:1], -1), (-1, 1)])

    def expanded(self):
        sizes = tuple(self.draw.choice([-1, size, 3 if size == 1 else size]) for size in self.shape)
        return self.draw.choice([(), (1,), (2,)]) + sizes

    def permutation(self):
        rank = len(self.shape)
        return tuple(axis - rank * self.chance(0.2) for axis in self.draw.sample(range(rank), rank))

    def repeats(self):
        return tuple(self.draw.choice([1, 1, 1, 2, 2, 3, 0]) for _ in range(len(self.shape) + self.chance(0.3)))

    def padding(self):
        axes = self.draw.randint(1, min(max(len(self.shape), 1), 3))
        return tuple(self.draw.choice([0, 1, 1, 2, 2, -1]) for _ in range(2 * axes))

    def index(self):
        basic = ["0", "0", "1", "-1", "2", ":", ":", ":", "1:", ":-1", "::2", "1:3", "-2:", "2:1", ":99", "None", "..."]
        rare = ["True", "False", "99", "::-1", "::0", "[0]", "[0, -1]", "[]", "()", "np.int64(0)", "1.0"]

        def part():
            if self.chance(0.12) and not self.large:  # Threads would race over an index that is repeated.
                return self.rows() if self.chance(0.7) else self.tensor(self.shape[:1], torch.bool)
            return self.draw.choice(rare if self.chance(0.08) else basic)

        return ", ".join(part() for _ in range(self.draw.randint(1, max(len(self.shape), 1) + self.chance(0.1))))

    def data(self):
        nesting = self.draw.choice(["#", "[#]", "[#, #, #]", "(#, #)", "[[#, #], [#, #]]", "[[#], [#, #]]", "[]"])
        same = self.number() if self.chance(0.5) else None
        return "".join((same or self.number()) if letter == "#" else letter for letter in nesting)

    def options(self):
        options = ["dtype={dtype}", "dtype=None", "device='cpu'", "device={x}.device", "requires_grad={flag}"]
        chosen = dict(option.split("=") for option in self.draw.sample(options, self.draw.randrange(3)))
        return "".join(f", {name}={value}" for name, value in chosen.items()).format_map(self)

    def prepare(self, seed):
        draw, inputs = np.random.default_rng(seed), {}
        for name, layout in self.layouts.items():
            inputs[name] = layout.make(draw, inputs)
        inputs |= {name: pool[draw.integers(len(pool))] for name, pool in self.numbers.items()}
        return inputs, lambda: self.run(inputs)

    def run(self, inputs):
        """A line that raises does not end a chain: what it leaves behind matters too."""
        names, results = {"torch": torch, "F": F, "np": np, **inputs}, {}
        last = inputs["a0"]
        for number, (name, source) in enumerate(self.lines):
            try:
                exec(f"{name} = {source}" if name else source, names)
                if name:
                    results[name] = names[name]
            except Exception as error:
                results[f"error in line {number}"] = error_of(error)
            if name:
                value = names.get(name)
                value = value[-1] if isinstance(value, tuple) and value else value
                names[name] = last = value if isinstance(value, torch.Tensor) else last
        return results


def of_rank(shapes, rank):
    return [shape for shape in shapes if len(shape) == rank]


# How often, how it is written, from which table, and the rank that it needs.
SINGLES = [
    (12, Program.spell, calls.ARITHMETIC, None),
    (16, Program.spell, calls.POINTWISE, None),
    (3, Program.spell, calls.BITWISE, None),
    (10, Program.spell, calls.REDUCTIONS, None),
    (8, Program.spell, calls.COPIES, None),
    (9, Program.spell, calls.VIEWS, None),
    (11, Program.template, calls.OPERATORS, None),
    (6, Program.template, calls.WRITES, None),
    (5, Program.template, calls.INDEXING, None),
    (4, Program.template, calls.PRODUCTS, None),
    (3, Program.template, calls.MATRICES, 2),
    (1, Program.template, calls.BATCHES, 3),
    (9, Program.template, calls.OTHERS, None),
    (2, Program.template, calls.QUESTIONS, None),
    (4, Program.template, calls.FACTORIES, None),
]
STEPS = [
    (3, Program.spell, calls.ARITHMETIC),
    (3, Program.spell, calls.POINTWISE),
    (1, Program.spell, calls.REDUCTIONS),
    (4, Program.spell, calls.VIEWS),
    (3, Program.template, calls.OPERATORS),
    (4, Program.template, calls.WRITES),
    (2, Program.template, calls.INDEXING),
    (2, Program.template, calls.PRODUCTS),
    (1, Program.template, calls.OTHERS),
]


def weighted(draw, rows):
    return draw.choices(rows, [row[0] for row in rows])[0][1:]


def single(draw, large):
    write, table, rank = weighted(draw, SINGLES)
    shapes = LARGE if draw.random() < large else SHAPES
    if table is calls.QUESTIONS and draw.random() < 0.5:
        shapes = [(), (1,), (1, 1)]
    program = Program(draw, of_rank(shapes, rank) if rank else shapes, INTEGERS if table is calls.BITWISE else DTYPES)
    write(program, table)
    return program


def chain(draw):
    program = Program(draw, SQUARE, DTYPES[:16], chain=True)
    for _ in range(draw.randint(2, 6)):
        write, table = weighted(draw, STEPS)
        latest = write(program, table)
        program.x = latest if draw.random() < 0.7 else draw.choice(program.results)
    if draw.random() < 0.5:
        program.add(f"{program.x}.{draw.choice(['sum', 'mean'])}()")
    return program


def case(seed, number, large):
    draw = random.Random(f"{seed} {number}")
    program = chain(draw) if draw.random() < 0.2 else single(draw, large)
    title = "; ".join(f"{name} = {source}" if name else source for name, source in program.lines)
    return Case(
        key=str(number),
        title=title,
        prepare=lambda run: program.prepare(seed_of(seed, number, run)),
        backward=draw.choice(BACKWARDS + BACKWARDS[:2] * 2) if program.tracked else None,
        mode=draw.choice([*MODES, "no_grad", "no_grad", "inference_mode"]) if draw.random() < 0.3 else None,
        bits="empty" not in title,
    )


def cases(seed, count, only=None, large=0.015):
    """A case depends on the seed and its own number alone, so it can be run without those before it."""
    for number in [int(only)] if only else range(count):
        yield case(seed, number, large)
