// Generators and pinned memory, as torch's C++ asks for them.
#pragma once

#include <ATen/core/Generator.h>

namespace pyboost {

// The CPU generator that holds the state of one of the device's. Any other is returned as it is.
at::Generator host_generator(const at::Generator& generator);

}  // namespace pyboost
