// The backward pass of a graph that is all on the CPU and has no hooks.
//
// torch's engine pays for threads, streams and hooks at every node, which takes longer than a small node does. This
// runs the same nodes in the same order, and lets torch add and check their gradients. The whole of it is one node to
// that engine, so nodes find the state that they expect, and errors and warnings take their usual way to Python.
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/input_buffer.h>

#include <queue>

#include "devices/cpu/hooks/functions.h"

namespace pyboost {
namespace {

using torch::autograd::Edge;
using torch::autograd::edge_list;
using torch::autograd::Node;
using torch::autograd::variable_list;

// Anyone else's node may ask the engine about the pass.
bool is_torchs_node(const Node& node) {
  const std::type_info& type = typeid(node);
  return std::string_view(type.name()).starts_with("N5torch8autograd9generated") ||
         type == typeid(torch::autograd::AccumulateGrad) || type == typeid(torch::autograd::CopyBackwards) ||
         (type == typeid(torch::autograd::CopySlices) && [&] {
           const auto& written = static_cast<const torch::autograd::CopySlices&>(node).fn;
           return written && is_torchs_node(*written);
         }());
}

bool is_ordinary(Node& node) {
  for (size_t index = 0; index < node.num_inputs(); ++index) {
    const auto& input = node.input_metadata(index);
    if (!input.device().is_cpu() || input.is_tensor_subclass() || input.is_nested_tensor()) return false;
  }
  return is_torchs_node(node) && node.pre_hooks().empty() && node.post_hooks().empty() &&
         node.tensor_pre_hooks().empty() && node.retains_grad_hooks().empty() && !node.tensor_post_acc_grad_hooks();
}

// Whether torch's check would leave the gradient as it is.
bool suits(const Edge& edge, const Tensor& gradient) {
  if (!edge.is_valid() || !gradient.defined()) return true;
  const auto& expected = edge.function->input_metadata(edge.input_nr);
  return gradient.key_set() == kUsualKeys && expected.layout() == at::kStrided &&
         expected.dtype() == gradient.dtype() && expected.grad_dtype() == gradient.scalar_type() &&
         expected.shape_as_dim_vector() == gradient.sym_sizes();
}

class Pass final : public Node {
 public:
  // `wanted` has the edges whose gradients `autograd.grad` returns. `backward` has none, and runs every node.
  Pass(edge_list roots, variable_list gradients, edge_list wanted, bool creates_graph)
      : Node(/*sequence_nr=*/0),
        roots_(std::move(roots)),
        gradients_(std::move(gradients)),
        wanted_(std::move(wanted)),
        creates_graph_(creates_graph) {
    add_input_metadata(gradients_.front());  // The engine gives its root one gradient, which this has no use for.
  }

  // Finds the graph's nodes. False if it is one for torch's engine.
  bool survey() {
    uint64_t lowest = wanted_.empty() ? 0 : UINT64_MAX;  // No node below all the wanted ones can lead to them.
    for (const Edge& edge : wanted_) lowest = std::min(lowest, edge.function->topological_nr());
    link(roots_);
    for (size_t index = 0; index < tasks_.size(); ++index) {
      Node& node = *tasks_[index].node;
      if (!is_ordinary(node)) return false;
      tasks_[index].first_target = targets_.size();
      if (wanted_.empty() || node.topological_nr() > lowest) link(node.next_edges());
      tasks_[index].target_count = targets_.size() - tasks_[index].first_target;
    }
    for (const Edge& edge : wanted_) {
      const auto found = positions_.find(edge.function.get());
      if (found != positions_.end()) tasks_[found->second].is_wanted = true;
    }
    return true;
  }

  void check_roots() {
    torch::autograd::validate_outputs(roots_, gradients_, [](const std::string& fault) { return fault; });
  }

  variable_list results;  // a gradient for each wanted edge

 private:
  static constexpr uint32_t kNowhere = UINT32_MAX;

  struct Task {
    Node* node;
    uint32_t waits_for = 0;
    uint32_t first_target = 0, target_count = 0;  // in `targets_`, which has a task for each of the node's edges
    bool is_wanted = false, is_needed = false;
    variable_list inputs{};
  };

  void link(const edge_list& edges) {
    for (const Edge& edge : edges) {
      uint32_t position = kNowhere;
      if (edge.is_valid()) {
        position = positions_.emplace(edge.function.get(), tasks_.size()).first->second;
        if (position == tasks_.size()) tasks_.push_back({edge.function.get()});
        ++tasks_[position].waits_for;
      }
      targets_.push_back(position);
    }
  }

  // A node is needed if it leads to a wanted one. Its topological number is greater than those of all that it leads to.
  void find_needed() {
    std::vector<Task*> order;
    for (Task& task : tasks_) order.push_back(&task);
    std::ranges::sort(order, {}, [](const Task* task) { return task->node->topological_nr(); });
    for (Task* task : order) {
      for (const uint32_t target : c10::ArrayRef(targets_).slice(task->first_target, task->target_count)) {
        task->is_needed |= target != kNowhere && (tasks_[target].is_needed || tasks_[target].is_wanted);
      }
      if (task->is_needed || task->is_wanted) needed_nodes()[task->node].needed_ = true;
    }
  }

  void deliver(const edge_list& edges, variable_list& gradients, const uint32_t* targets) {
    for (size_t index = 0; index < edges.size(); ++index) {
      if (targets[index] == kNowhere) continue;
      Task& task = tasks_[targets[index]];
      if (!wanted_.empty() && !task.is_needed && !task.is_wanted) continue;
      task.inputs.resize(task.node->num_inputs());
      if (Tensor& sum = task.inputs[edges[index].input_nr]; !sum.defined()) {
        sum = std::move(gradients[index]);
      } else {
        torch::autograd::InputBuffer buffer(std::move(task.inputs));
        buffer.add(edges[index].input_nr, std::move(gradients[index]), {}, {}, task.node);
        task.inputs = std::move(buffer.buffer);
      }
      if (--task.waits_for == 0) ready_.push(&task);
    }
  }

  void run(Task& task, bool keeps_graph) {
    Node& node = *task.node;
    variable_list inputs = std::move(task.inputs);
    for (size_t index = 0; task.is_wanted && index < wanted_.size(); ++index) {
      if (wanted_[index].function.get() == &node) results[index] = inputs[wanted_[index].input_nr];
    }
    if (!wanted_.empty() && !task.is_needed) return;
    if (!keeps_graph) node.will_release_variables();
    variable_list outputs = node(std::move(inputs));
    const edge_list& edges = node.next_edges();
    if (!std::equal(edges.begin(), edges.end(), outputs.begin(), outputs.end(), suits)) {
      const auto explain = [&](const std::string& fault) {
        return "Function " + node.name() + " returned an " + fault;
      };
      torch::autograd::validate_outputs(edges, outputs, explain);
    }
    inputs.clear();  // An output may be an input, and only a gradient that nothing else holds is added to in place.
    if (!keeps_graph) node.release_variables();
    deliver(edges, outputs, targets_.data() + task.first_target);
  }

  variable_list apply(variable_list&&) override {
    const bool keeps_graph = torch::autograd::get_current_graph_task_keep_graph();
    const c10::AutoGradMode mode(creates_graph_);
    results.resize(wanted_.size());
    if (!wanted_.empty()) find_needed();
    variable_list gradients = gradients_;  // torch keeps the caller's too.
    deliver(roots_, gradients, targets_.data());
    while (!ready_.empty()) {
      Task& task = *ready_.top();
      ready_.pop();
      run(task, keeps_graph);
    }
    return {};
  }

  struct IsEarlier {
    bool operator()(const Task* one, const Task* other) const {
      return one->node->sequence_nr() < other->node->sequence_nr();
    }
  };

  edge_list roots_;
  variable_list gradients_;
  edge_list wanted_;
  bool creates_graph_;
  std::vector<Task> tasks_;
  std::vector<uint32_t> targets_;
  ska::flat_hash_map<Node*, uint32_t> positions_;
  std::priority_queue<Task*, std::vector<Task*>, IsEarlier> ready_;
};

bool compiles_autograd() {
  const py::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo.compiled_autograd");
  return module && !py::getattr(module, "compiled_autograd_enabled", py::none()).is(py::bool_(false));
}

// A hook that unpacks a saved tensor may ask which node is running, or give one a hook. No node tells that it has one.
bool may_unpack_in_python() {
  return may_have_been_called("autograd._push_saved_tensors_default_hooks") ||
         may_have_been_called("SavedTensor.register_hooks");
}

std::optional<edge_list> edges_of(at::TensorList tensors) {
  if (!std::ranges::all_of(tensors, &Tensor::requires_grad)) return {};
  edge_list edges;
  for (const Tensor& tensor : tensors) edges.push_back(torch::autograd::impl::gradient_edge(tensor));
  return std::ranges::all_of(edges, &Edge::is_valid) ? std::optional(std::move(edges)) : std::nullopt;
}

PyObject* run_backward(PyObject*, at::TensorList tensors, at::TensorList gradients, bool keep_graph, bool create_graph,
                       at::TensorList inputs, bool allow_unreachable, bool accumulate_grad) {
  if (tensors.empty() || tensors.size() != gradients.size() || accumulate_grad != inputs.empty()) return kDeclined;
  if (layers() != Layers::kAutograd || torch::autograd::AnomalyMode::is_enabled() || at::hasCallbacks() ||
      torch::autograd::get_current_graph_task_id() != -1 || compiles_autograd() || may_unpack_in_python()) {
    return Declined(Outcome::kGraph);
  }
  std::optional<variable_list> results = without_gil([&]() -> std::optional<variable_list> {
    auto roots = edges_of(tensors), wanted = edges_of(inputs);
    if (!roots || !wanted) return {};
    const auto pass = c10::make_intrusive<Pass>(std::move(*roots), gradients.vec(), std::move(*wanted), create_graph);
    if (!pass->survey()) return {};
    pass->check_roots();
    auto& engine = torch::autograd::Engine::get_default_engine();
    // It warns of a graph that is made while gradients accumulate, so it is told of no other.
    engine.execute({Edge(pass, 0)}, {gradients[0]}, keep_graph, create_graph && accumulate_grad,
                   /*accumulate_grad=*/true);
    return std::move(pass->results);
  });
  if (!results) return Declined(Outcome::kGraph);
  outcome = Outcome::kDirect;
  for (size_t index = 0; index < results->size(); ++index) {
    TORCH_CHECK(allow_unreachable || (*results)[index].defined(), "The differentiated Tensor at index ", index,
                " appears to not have been used in the graph. Set allow_unused=True if this is the desired behavior.");
  }
  return accumulate_grad ? Py_NewRef(Py_None) : object_of(std::move(*results));
}

const bool backward_function =
    Declared::add("run_backward", run_backward,
                  "self, tensors, grad_tensors, keep_graph, create_graph, inputs, allow_unreachable, accumulate_grad");

}  // namespace
}  // namespace pyboost
