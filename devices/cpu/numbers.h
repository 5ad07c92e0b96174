// What torch's own functions make of a number in a tensor's place. The overload for a Scalar has another grad_fn.
#pragma once

#include <c10/core/InferenceMode.h>

#include "devices/cpu/output.h"

namespace pyboost {

// Making a tensor takes as long as a small op does, so each thread uses its last one again if nothing has kept it.
C10_NOINLINE inline Tensor wrapped(const at::Scalar& number) {
  thread_local Tensor spare;
  const at::ScalarType dtype = number.type();
  const bool is_free = spare.defined() && spare.use_count() == 1 && spare.weak_use_count() == 1 && spare.dim() == 0 &&
                       spare.storage().use_count() == 1 && spare.storage().nbytes() == c10::elementSize(dtype) &&
                       spare.scalar_type() == dtype && spare.is_inference() == c10::InferenceMode::is_enabled();
  if (!is_free) {
    spare = Tensor(allocate({}, dtype));
    spare.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  store(number, dtype, spare.mutable_data_ptr(), 1);
  return spare;
}

}  // namespace pyboost
