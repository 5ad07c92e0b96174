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

// Whether the function of that name in install.py has been called under the boost, or has no hook to tell.
bool may_have_been_called(std::string_view function);

// A slot that holds anything else belongs to someone who has patched the class.
template <class Function>
void swap_slot(Function& slot, Function torchs, Function ours, bool on) {
  if (slot == (on ? torchs : ours)) slot = on ? ours : torchs;
}

// A mode must see the call, or torch's parser has a note for this very call that it must tear up.
inline bool is_watched() { return is_traced() || at::impl::PythonTorchFunctionTLS::peek_skip_next(); }

}  // namespace pyboost
