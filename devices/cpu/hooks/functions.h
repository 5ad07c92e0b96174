// What the hooks share.
#pragma once

#include "dispatcher/compiled/overload.h"

namespace pyboost {

inline bool is_boosted = false;

// A global of this type has its function told whenever the boost goes on or off.
struct Switch {
  static inline std::vector<void (*)(bool)> all;

  explicit Switch(void (*change)(bool on)) { all.push_back(change); }
};

// A mode must see the call, or torch's parser has a note for this very call that it must tear up.
inline bool is_watched() { return is_traced() || at::impl::PythonTorchFunctionTLS::peek_skip_next(); }

}  // namespace pyboost
