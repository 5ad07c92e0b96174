"""The device `jax`: PyTorch on JAX's arrays, and on XLA under `torch.compile`."""

import jax
import jax.numpy as jnp
import torch
from jax import lax

import pyboost as pb

jax.config.update("jax_enable_x64", True)  # torch's indices are int64.

NAMES = "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"
DTYPES = {getattr(torch, name): jnp.dtype(name) for name in NAMES}


class Jax(pb.ArrayDevice):
    name = "jax"
    namespace = jnp
    dtypes = DTYPES
    compile = staticmethod(jax.jit)

    def upload(self, values):
        data = values.reshape(-1).view(torch.uint8).numpy()  # as bytes, since torch gives NumPy no bfloat16
        return jax.device_put(data.view(DTYPES[values.dtype]).reshape(values.shape))

    def download(self, array):
        return torch.from_dlpack(jax.device_put(array, jax.devices("cpu")[0]))

    def slice(self, array, slices):
        return lax.slice(array, *zip(*[(each.start, each.stop, each.step) for each in slices], strict=True))


def primitive(name, compute):
    """pyboost has done the promotion and the broadcasting. Compiled whole, a kernel is one call of XLA."""
    compute = jax.jit(compute, static_argnums=0 if name in ("Copy", "Iota", "Uniform") else ())
    pb.register(f"Prim{name}", device="jax", dtypes=list(DTYPES))(lambda op, *args: compute(*args))


def at(out, index):
    """The elements that `index` picks along the last axis."""
    return out.at[(*jnp.indices(index.shape, sparse=True)[:-1], index)]


def uniform(out, seed):
    bits = jnp.arange(1, out.shape[0] + 1, dtype=jnp.uint64) * jnp.uint64(0x9E3779B97F4A7C15) + seed.astype(jnp.uint64)
    bits = (bits ^ bits >> 30) * jnp.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * jnp.uint64(0x94D049BB133111EB)
    return ((bits ^ bits >> 31) >> 40).astype(jnp.float32) / 2**24


def copy(out, x):
    if jnp.issubdtype(x.dtype, jnp.floating) and not out.dtype.is_floating_point and out.dtype != torch.bool:
        x = x.astype(jnp.int64)  # To a narrow integer, XLA would saturate where torch wraps.
    return x.astype(DTYPES[out.dtype])


def amax(x):
    """XLA's vector loop may lose a NaN."""
    return jnp.where((x != x).any(-1), jnp.nan, x.max(-1)) if jnp.issubdtype(x.dtype, jnp.floating) else x.max(-1)


primitive("Exp", jnp.exp)
primitive("Expm1", jnp.expm1)
primitive("Log", jnp.log)
primitive("Log1p", jnp.log1p)
primitive("Sqrt", jnp.sqrt)
primitive("Sin", jnp.sin)
primitive("Cos", jnp.cos)
primitive("Tanh", jnp.tanh)
primitive("Erf", lax.erf)
primitive("Erfc", lax.erfc)
primitive("Floor", jnp.floor)
primitive("Pow", lax.pow)
primitive("Atan2", lax.atan2)
primitive("Add", lax.add)
primitive("Sub", lax.sub)
primitive("Mul", lax.mul)
primitive("Div", lax.div)
primitive("Fmod", lax.rem)
primitive("And", jnp.bitwise_and)
primitive("Xor", jnp.bitwise_xor)
primitive("Maximum", jnp.maximum)
primitive("Lt", jnp.less)
primitive("Eq", jnp.equal)
primitive("Where", jnp.where)
primitive("Sum", lambda x: x.sum(-1).astype(x.dtype))  # This adds 16-bit floats in float32.
primitive("Cumsum", lambda x: x.cumsum(-1, x.dtype))
primitive("Amax", amax)
primitive("Argsort", lambda x: jnp.argsort(x, stable=True))
primitive("Bmm", lambda x, y: jnp.matmul(x, y, precision="highest"))
primitive("Gather", lambda x, index: jnp.take_along_axis(x, index, -1, mode="promise_in_bounds"))
primitive("Scatter", lambda out, index, x: at(out, index).set(x))
primitive("ScatterAdd", lambda out, index, x: at(out, index).add(x))
primitive("ScatterMax", lambda out, index, x: at(out, index).max(x))
primitive("Copy", copy)
primitive("Iota", lambda out: jnp.arange(out.shape[0]))
primitive("Uniform", uniform)
