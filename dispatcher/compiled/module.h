// Lets each file add its own functions to the extension module.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <vector>

namespace pyboost {

// A global of this type has its function called when the module is made.
struct Binding {
  using Function = void (*)(py::module_&);
  static inline std::vector<Function> all;

  explicit Binding(Function function) { all.push_back(function); }
};

}  // namespace pyboost
