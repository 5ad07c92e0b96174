# Views, and the one op that makes a view without telling autograd.

alias: alias
view: view
_unsafe_view: view
t: ["self.dim() == 2 ? pyboost::transpose(self, 0, 1) : Tensor()", transpose.int, as_strided]
transpose.int: [transpose, as_strided]
permute: [permute, as_strided]
select.int: [select, as_strided]
slice.Tensor: [slice, as_strided]
unsqueeze: [unsqueeze, as_strided]
squeeze.dim: [squeeze, as_strided]
expand: [expand, as_strided]
