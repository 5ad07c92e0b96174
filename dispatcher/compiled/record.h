// What the statements that record a node call. generate.py takes those from torch's own generator.
#pragma once

#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include "dispatcher/compiled/direct.h"

namespace pyboost::aten {

using namespace torch::autograd::generated;
using torch::autograd::compute_requires_grad;
using torch::autograd::Edge;
using torch::autograd::isDifferentiableType;
using torch::autograd::make_saved_variable_list;
using torch::autograd::NotImplemented;
using torch::autograd::SavedVariable;
using torch::autograd::set_history;
using torch::autograd::to_args_scalartypes;
using torch::autograd::to_args_sizes_symint;

// torch guards the edge of a leaf or a view with a lock whose holder may want the GIL. So a thread that has the GIL
// must not wait for it: it takes an edge that is ready, and otherwise lets go of the GIL and asks torch.
C10_NOINLINE inline Edge edge_of(const Tensor& tensor) {
  if (!tensor.requires_grad()) return {};
  auto* meta = autograd_meta(tensor);
  if (!meta->is_view_ && meta->grad_fn_) return {meta->grad_fn_, meta->output_nr_};
  if (const std::unique_lock lock(meta->mutex_, std::try_to_lock); lock) {
    if (!meta->is_view_) {
      if (auto accumulator = meta->grad_accumulator_.lock()) return {std::move(accumulator), 0};
    } else if (meta->grad_fn_ && !has_stale_node(tensor)) {
      return {meta->grad_fn_, meta->output_nr_};
    }
  }
  return without_gil([tensor] { return torch::autograd::impl::gradient_edge(tensor); });
}

template <class... Args>
torch::autograd::edge_list collect_next_edges(const Args&... args) {
  torch::autograd::edge_list edges;
  edges.reserve(sizeof...(args));
  const auto add = [&]<class Arg>(const Arg& arg) {
    if constexpr (std::is_same_v<Arg, std::optional<Tensor>>) {
      edges.push_back(arg ? edge_of(*arg) : Edge());
    } else {
      each_tensor(arg, [&](const Tensor& tensor) { return edges.push_back(edge_of(tensor)), true; });
    }
  };
  (add(args), ...);
  return edges;
}

// An op with a direct path has one output, and strided inputs.
inline const Tensor& flatten_tensor_args(const Tensor& result) { return result; }

inline c10::SymIntArrayRef strides_or_error(const Tensor& input, const char*) {
  return input.requires_grad() ? input.sym_strides() : c10::SymIntArrayRef();
}

}  // namespace pyboost::aten
