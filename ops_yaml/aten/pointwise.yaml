# `pointwise` runs the structured kernel that torch has for the overload, from a plan.

add.Tensor: pointwise
add_.Tensor: pointwise
sub.Tensor: pointwise
sub_.Tensor: pointwise
mul.Tensor: "are_small(self, other) ? pointwise<at::native::structured_mul_out>(self, other) : exact_product(self, other)"
mul_.Tensor: pointwise
div.Tensor: pointwise
div_.Tensor: pointwise
div.Tensor_mode: pointwise
remainder.Tensor: pointwise
pow.Tensor_Tensor: pointwise
pow.Tensor_Scalar: pointwise
maximum: pointwise
minimum: pointwise
atan2: pointwise
nextafter: pointwise
xlogy.Tensor: pointwise
addcmul: pointwise
addcmul_: pointwise
addcdiv: pointwise
addcdiv_: pointwise
lerp.Scalar: pointwise
lerp_.Scalar: pointwise
clamp: pointwise
clamp_: pointwise
clamp_min: pointwise
clamp_min_: pointwise
clamp_max: pointwise
eq.Tensor: pointwise
ne.Tensor: pointwise
lt.Tensor: pointwise
le.Tensor: pointwise
gt.Tensor: pointwise
ge.Tensor: pointwise
bitwise_and.Tensor: pointwise
bitwise_or.Tensor: pointwise
bitwise_not: pointwise
neg: pointwise
reciprocal: pointwise
sqrt: pointwise
sqrt_: pointwise
rsqrt: pointwise
exp: pointwise
exp_: pointwise
expm1: pointwise
log: pointwise
log_: pointwise
log1p: pointwise
log2: pointwise
sin: pointwise
cos: pointwise
erf: pointwise
lgamma: pointwise
digamma: pointwise
floor: pointwise
ceil: pointwise
round: pointwise
sign: pointwise
sgn: pointwise
tanh: pointwise
tanh_: pointwise
sigmoid: pointwise
sigmoid_: pointwise
silu: pointwise
softplus: pointwise
elu: pointwise
leaky_relu: pointwise
gelu: pointwise
tanh_backward: pointwise
sigmoid_backward: pointwise
silu_backward: pointwise
softplus_backward: pointwise
threshold_backward: pointwise
elu_backward: pointwise
leaky_relu_backward: pointwise

abs: [absolute, abs.out, empty.memory_format]
where.self: [where, empty.memory_format]

# torch's kernel for each of these only calls another overload.
add.Scalar: add_Tensor::call(self, wrapped(other), alpha)
sub.Scalar: sub_Tensor::call(self, wrapped(other), alpha)
mul.Scalar: mul_Tensor::call(self, wrapped(other))
div.Scalar: div_Tensor::call(self, wrapped(other))
remainder.Scalar: remainder_Tensor::call(self, wrapped(other))
isnan: ne_Tensor::call(self, self)
rsub.Scalar: ["sub_Tensor::call(wrapped(other), self, alpha)", rsub.Tensor]
relu: "self.is_floating_point() ? clamp_min::call(self, 0) : Tensor()"

# And for these it runs the kernel of the other.
eq.Scalar: eq_Tensor::kernel(self, wrapped(other))
ne.Scalar: ne_Tensor::kernel(self, wrapped(other))
lt.Scalar: lt_Tensor::kernel(self, wrapped(other))
le.Scalar: le_Tensor::kernel(self, wrapped(other))
gt.Scalar: gt_Tensor::kernel(self, wrapped(other))
ge.Scalar: ge_Tensor::kernel(self, wrapped(other))
