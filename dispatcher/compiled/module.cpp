// The extension module.
#include "dispatcher/compiled/module.h"

#include "dispatcher/compiled/arguments.h"

PYBIND11_MODULE(pyboost_core, module) {
  module.def("set_spellings", pyboost::set_spellings);
  for (const auto bind : pyboost::Binding::all) bind(module);
}
