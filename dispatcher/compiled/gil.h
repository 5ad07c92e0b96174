// The same code serves Python's threads, which hold the GIL, and torch's dispatcher, which mostly does not.
#pragma once

#include <Python.h>

namespace pyboost {

// PyGILState_Check says yes to every thread once a process has had a second interpreter.
inline bool holds_gil() {
  const PyThreadState* const running = _PyThreadState_UncheckedGet();
  return running && running == PyGILState_GetThisThreadState();
}

struct WithoutGil {
  PyThreadState* const state = holds_gil() ? PyEval_SaveThread() : nullptr;

  ~WithoutGil() noexcept(false) {  // At exit, this ends a daemon thread by unwinding.
    if (state) PyEval_RestoreThread(state);
  }
};

// `call` should hold copies of its tensors: the first copy of one that only Python holds takes the GIL back.
template <class Function>
decltype(auto) without_gil(const Function& call) {
  const WithoutGil released;
  return call();
}

}  // namespace pyboost
