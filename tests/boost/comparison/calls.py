"""The calls that random cases are drawn from. Each `{name}` is filled by that method of `random_cases.Program`."""


def table(text):
    return [line.strip() for line in text.strip().splitlines()]


def signatures(text):
    """Each line has ops, and their parameters after the first. Keywords follow a `*`, and a `?` marks an option."""
    rows = (line.split(":") for line in table(text))
    return [(name, parameters.split()) for names, parameters in rows for name in names.split()]


# These are spelled in every way that torch has: function, method, in place, `out=` and torch.nn.functional.
ARITHMETIC = signatures("""
    add sub rsub: other={operand} * alpha={number}?
    add sub mul div true_divide: other={operand}
    div: other={operand} * rounding_mode={rounding}
    pow: exponent={operand}
    pow: exponent={exponent}
    addcmul addcdiv: tensor1={other} tensor2={other} * value={number}?
    lerp: end={other} weight={operand}
""")
POINTWISE = signatures("""
    eq ne lt le gt ge remainder fmod floor_divide: other={operand}
    maximum minimum max min atan2 logical_and logical_or logical_xor logaddexp xlogy equal: other={other}
    neg abs exp expm1 log log1p log2 sqrt rsqrt reciprocal square sin cos tan tanh sigmoid erf lgamma:
    sign sgn floor ceil round trunc isnan isinf isfinite logical_not nan_to_num conj:
    relu relu6 silu mish selu logsigmoid hardswish hardsigmoid:
    gelu: * approximate={approximation}?
    leaky_relu: negative_slope={number}?
    elu: alpha={number}?
    softplus: beta={number}?
    hardtanh: min_val={number}? max_val={number}?
    dropout: p=0.25 training={flag}
    clamp clip: min={operand}? max={operand}?
    clamp: min={number} max={number}
    clamp_min: min={operand}
    clamp_max: max={operand}
    masked_fill: mask={mask} value={fill}
    mse_loss l1_loss: target={other}
""")
BITWISE = signatures("""
    bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ __rand__ __ior__ __iand__ __lshift__: other={operand}
    logical_and logical_or: other={other}
    bitwise_not logical_not __invert__ any all sum:
""")
REDUCTIONS = signatures("""
    sum mean prod: * dtype={dtype}?
    sum mean: dim={dims} keepdim={flag}? * dtype={dtype}?
    sum mean amax amin any all logsumexp: dim={dims} keepdim={flag}?
    max min argmax argmin any all prod: dim={dim} keepdim={flag}?
    sum mean max min argmax argmin any all norm var std:
    var std: dim={dims} * keepdim={flag}?
    norm: p={order} dim={dims}? keepdim={flag}?
    softmax log_softmax cumsum: dim={dim} * dtype={dtype}?
""")
COPIES = signatures("""
    clone contiguous float double half bfloat16 long int bool cpu: * memory_format={format}?
    copy: other={operand}
    fill: value={fill}
    zero tril triu:
    type_as: other={other}
    flip: dims={dims}
    repeat: repeats={repeats}
    pad: pad={padding} mode={pad_mode}? value={number}?
    pad: pad={padding}
    index_select: dim=0 index={rows}
    zeros_like ones_like empty_like rand_like randn_like: * dtype={dtype}? memory_format={format}? requires_grad={flag}?
    full_like: fill_value={number} * dtype={dtype}?
    new_zeros new_ones new_empty: size={size} * dtype={dtype}? requires_grad={flag}?
    new_full: size={size} fill_value={number} * dtype={dtype}?
    new_tensor: data={data}
""")
VIEWS = signatures("""
    view: size={reshaped}
    reshape: shape={reshaped}
    t detach squeeze flatten:
    transpose: dim0={dim} dim1={dim}
    permute: dims={permutation}
    expand: size={expanded}
    squeeze unsqueeze unbind: dim={dim}
    squeeze: dim={dims}
    select: dim={dim} index={position}
    narrow: dim={dim} start={position} length={count}
    split: split_size={count} dim={dim}?
    chunk: chunks={count} dim={dim}?
    flatten: start_dim={dim} end_dim={dim}?
    view_as reshape_as expand_as: other={other}
""")

OPERATORS = table("""
    {x} {operator} {operand}
    {x} {operator} {other}
    {x} {operator} {number}
    {number} {operator} {x}
    {x} {comparison} {operand}
    {number} {comparison} {x}
    {sign}{x}
""")
WRITES = table("""
    {x} {operator}= {operand}
    {x}.mul_({operand})
    {x}.add_({operand}, alpha={number})
    {x}.copy_({other})
    {x}[{index}] = {fill}
    {x}[{index}] {operator}= {fill}
    {x}[{index}] = {x}[{index}]
    {x}[...] = {other}
    {x}[{position}] = {row}
    {x}[{mask}] = {fill}
""")
INDEXING = table("""
    {x}[{index}]
    {x}[{position}]
    {x}[{index}][{index}]
""")
PRODUCTS = table("""
    {x} @ {right}
    torch.matmul({x}, {right})
    {x}.matmul(other={right})
    F.linear({x}, {weight})
    F.linear({x}, {weight}, {bias})
    F.linear(input={x}, weight={weight}, bias={bias})
""")
MATRICES = table("""
    torch.mm({x}, {matrix})
    {x}.mm(mat2={matrix})
    {x}.mm({x}.t())
    torch.addmm({bias}, {x}, {matrix})
    torch.addmm({bias}, {x}, {matrix}, beta={number}, alpha={number})
    {product}.addmm({x}, {matrix}, beta=0)
    {product}.addmm_({x}, {matrix}, alpha={number})
    torch.mv({x}, {vector})
    F.cross_entropy({x}, {labels})
""")
BATCHES = table("""
    torch.bmm({x}, {batch})
    {x}.bmm({batch})
    torch.baddbmm({bias}, {x}, {batch}, alpha={number})
    F.scaled_dot_product_attention({x}, {twin}, {twin})
""")
OTHERS = table("""
    torch.where({mask}, {x}, {operand})
    torch.where({mask}, {number}, {operand})
    {x}.where({mask}, other={operand})
    torch.cat({several})
    torch.cat({several}, {dim})
    torch.cat(tensors={several}, dim={dim})
    torch.stack({several})
    torch.stack({several}, dim={dim})
    torch.{function}({number}, {x})
    {x}.to({dtype})
    {x}.to({other})
    {x}.to('cpu')
    {x}.to({x}.device, {dtype}, copy={flag})
    {x}.to(dtype={dtype}, memory_format={format})
    {x}.view(*{reshaped})
    {x}.view({dtype})
    {x}.reshape(*{reshaped})
    {x}.expand(*{expanded})
    {x}.permute(*{permutation})
    {x}.repeat(*{repeats})
    {x}.split([1, {x}.size(0) - 1])
    torch.split({x}, {count}, {dim})
    torch.ops.aten.slice({x}, {dim}, {position}, {count})
    torch.ops.aten.{function}({x}, {operand})
    {x}.{attribute}
    torch.linalg.vector_norm({x}, dim={dims})
    F.layer_norm({x}, {x}.shape[-1:], {vector}, {vector})
    F.normalize({x}, dim={dim})
    torch._foreach_mul([{x}, {other}], {number})
    torch._foreach_add_([{x}], [{twin}], alpha={number})
""")
QUESTIONS = table("""
    {x}.item()
    {conversion}({x})
    {x}.size()
    {x}.size({dim})
    {x}.size(dim={dim})
    {x}.stride({dim})
    {x}.shape, {x}.ndim, {x}.dim(), {x}.numel(), {x}.dtype, {x}.device, {x}.is_floating_point()
    {x}.is_contiguous(), {x}.is_contiguous(memory_format={format})
    {x}.tolist() if {x}.numel() < 99 else None
""")
FACTORIES = table("""
    torch.{factory}({size}{options})
    torch.{factory}(*{size}{options})
    torch.{factory}(size={size}{options})
    torch.full({size}, {number}{options})
    torch.arange({count}{options})
    torch.arange({position}, {count}{options})
    torch.arange({position}, {count}, {exponent}{options})
    torch.tensor({number}{options})
    torch.tensor({data}{options})
    torch.tensor({x}{options})
    torch.as_tensor({data})
    torch.as_tensor({x}, dtype={dtype})
    torch.scalar_tensor({number})
    torch.eye({count}{options})
""")
