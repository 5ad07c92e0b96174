// The kernels of ops_yaml/aten/matmul.yaml. For the usual layouts they make the very call of BLAS that torch would.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <dlfcn.h>

#include "customize/cpu/copies.h"

namespace pyboost {

// It is over too soon for another thread to use the GIL.
inline bool is_short_product(const Tensor& left, const Tensor& right) {
  constexpr double kMostMultiplications = 1 << 21;
  return right.dim() > 0 && double(left.numel()) * double(right.sizes().back()) <= kMostMultiplications;
}

using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*, const float*, const int*,
                   const float*, const int*, const float*, float*, const int*);

// Null if torch has none, or if the process has another that torch might be using.
inline Sgemm* torchs_sgemm() {
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void *const own = library ? dlsym(library, "sgemm_") : nullptr, *const first = dlsym(RTLD_DEFAULT, "sgemm_");
  return !first || first == own ? reinterpret_cast<Sgemm*>(own) : nullptr;
}

// A factor as BLAS takes it: by columns, or as the transpose of such a matrix.
struct BlasMatrix {
  const float* data;
  int rows, columns, lead = 0;
  char order = 0;  // none if torch would copy it first

  BlasMatrix(const Tensor& matrix, bool transposed)
      : data(static_cast<const float*>(matrix.const_data_ptr())),
        rows(matrix.sizes()[transposed]),
        columns(matrix.sizes()[!transposed]) {
    const int64_t down = matrix.strides()[transposed], across = matrix.strides()[!transposed];
    if (std::max(down, across) > INT_MAX) return;
    if (down == 1 && across >= rows) {
      order = 'n', lead = columns == 1 ? rows : across;
    } else if (across == 1 && down >= columns) {
      order = 't', lead = rows == 1 ? columns : down;
    }
  }
};

// `left @ right`, plus `addend` if there is one.
inline Tensor blas_product(const Tensor& left, const Tensor& right, const Tensor* addend) {
  static Sgemm* const sgemm = torchs_sgemm();
  const auto is_matrix = [](const Tensor& factor) { return factor.dim() == 2 && factor.scalar_type() == at::kFloat; };
  if (!sgemm || !is_matrix(left) || !is_matrix(right) || left.sizes()[1] != right.sizes()[0]) return {};
  if (addend && addend->scalar_type() != at::kFloat) return {};
  const auto precision = at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  if (precision != at::Float32Precision::NONE && precision != at::Float32Precision::IEEE) {
    return Declined(Outcome::kKernelDeclined);
  }

  // The output lies by rows, so BLAS computes its transpose, unless it is one column.
  const bool transposed = right.sizes()[1] > 1;
  const BlasMatrix a(transposed ? right : left, transposed), b(transposed ? left : right, transposed);
  if (!a.order || !b.order) return {};
  Tensor output(allocate({left.sizes()[0], right.sizes()[1]}, at::kFloat));
  float* const data = static_cast<float*>(output.mutable_data_ptr());
  if (addend && addend->sizes() == right.sizes().slice(1) && addend->is_contiguous()) {
    for (float* row = data; row < data + output.numel(); row += addend->numel()) {
      std::memcpy(row, addend->const_data_ptr(), addend->nbytes());
    }
  } else if (addend && !copy_into(output, *addend)) {
    return {};
  }
  const float alpha = 1, beta = addend ? 1 : 0;
  sgemm(&a.order, &b.order, &a.rows, &b.columns, &a.columns, &alpha, a.data, &a.lead, b.data, &b.lead, &beta, data,
        &a.rows);
  return output;
}

inline Tensor mm(const Tensor& left, const Tensor& right) {
  if (!is_short_product(left, right)) return {};
  Tensor output = blas_product(left, right, nullptr);
  return output.defined() ? std::move(output) : at::cpu::mm(left, right);
}

inline Tensor addmm(const Tensor& addend, const Tensor& left, const Tensor& right, const at::Scalar& beta,
                    const at::Scalar& alpha) {
  if (!is_short_product(left, right)) return {};
  const bool is_unscaled = beta.isIntegral(false) && alpha.isIntegral(false) && beta.equal(1) && alpha.equal(1);
  Tensor output = is_unscaled ? blas_product(left, right, &addend) : Tensor();
  return output.defined() ? std::move(output) : at::cpu::addmm(addend, left, right, beta, alpha);
}

}  // namespace pyboost
