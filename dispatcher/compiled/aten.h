// Finds torch's ops by the names that Python knows them by.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace pyboost {

// For a name such as "aten::neg" or "aten::add.Tensor".
inline c10::OperatorHandle find_op(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string packet = name.substr(0, dot), overload = dot == name.npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(packet.c_str(), overload.c_str());
}

}  // namespace pyboost
