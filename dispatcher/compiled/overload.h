// Calls a C++ function with Python's objects, if each is exactly of the type that the function's parameter suggests.
//
// torch's parser takes much more, such as a NumPy integer for an int. Those calls are declined, and so reach it.
#pragma once

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>

#include <map>
#include <string>

#include "devices/cpu/numbers.h"
#include "dispatcher/compiled/direct.h"
#include "dispatcher/compiled/objects.h"

namespace pyboost {

// What a caller takes, beyond the exact types.
struct Accepts {
  DispatchKeySet keys = kUsualKeys;  // of a tensor
  uint32_t numbers = 0;              // a bit for each position where a number may stand for a tensor
  uint32_t lone_ints = 0;            // and for each where an int may stand for a list of one
};

// Holds one argument. `read` returns whether it could, and `get` gives what the function is passed.
template <class T>
struct Argument;

template <class T, class Stored = T>
struct Held {
  Stored value{};

  T get() { return value; }

  template <class Found>
  bool keep(const std::optional<Found>& found) {
    if (found) value = *found;
    return found.has_value();
  }
};

struct Position {
  const Accepts& accepts;
  size_t index;

  bool is_in(uint32_t positions) const { return positions >> index & 1; }
};

template <>
struct Argument<PyObject*> : Held<PyObject*> {
  bool read(PyObject* object, Position) { return (value = object); }
};

template <>
struct Argument<bool> : Held<bool> {
  bool read(PyObject* object, Position) { return keep(bool_in(object)); }
};

template <>
struct Argument<int64_t> : Held<int64_t> {
  bool read(PyObject* object, Position) { return keep(int_in(object)); }
};

template <>
struct Argument<c10::SymInt> : Held<c10::SymInt, int64_t> {
  bool read(PyObject* object, Position) { return keep(size_in(object)); }
};

template <>
struct Argument<double> : Held<double> {
  bool read(PyObject* object, Position) { return keep(float_in(object)) || keep(int_in(object)); }
};

template <>
struct Argument<at::Scalar> : Held<const at::Scalar&, at::Scalar> {
  C10_NOINLINE bool read(PyObject* object, Position) { return keep(number_in(object)); }
};

template <>
struct Argument<std::string_view> : Held<std::string_view> {
  bool read(PyObject* object, Position) {
    if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object)) return false;
    value = {static_cast<const char*>(PyUnicode_DATA(object)), size_t(PyUnicode_GET_LENGTH(object))};
    return true;
  }
};

template <class T, class Object, PyTypeObject* type, T Object::* field>
struct Field : Held<T> {
  bool read(PyObject* object, Position) {
    if (Py_TYPE(object) == type) this->value = reinterpret_cast<Object*>(object)->*field;
    return Py_TYPE(object) == type;
  }
};

template <>
struct Argument<at::ScalarType> : Field<at::ScalarType, THPDtype, &THPDtypeType, &THPDtype::scalar_type> {};

template <>
struct Argument<at::Layout> : Field<at::Layout, THPLayout, &THPLayoutType, &THPLayout::layout> {};

template <>
struct Argument<at::MemoryFormat>
    : Field<at::MemoryFormat, THPMemoryFormat, &THPMemoryFormatType, &THPMemoryFormat::memory_format> {};

// torch's bindings start any other device before they use it.
template <>
struct Argument<at::Device> {
  at::Device get() { return at::kCPU; }

  bool read(PyObject* object, Position) {
    if (THPDevice_Check(object)) return reinterpret_cast<THPDevice*>(object)->device == at::kCPU;
    return is_word(object, "cpu");
  }
};

// Only None is taken for this.
template <>
struct Argument<at::Generator> : Held<at::Generator> {
  bool read(PyObject*, Position) { return false; }
};

template <>
struct Argument<Tensor> {
  const Tensor* tensor = nullptr;
  Tensor number;

  Tensor& get() { return const_cast<Tensor&>(*tensor); }

  C10_NOINLINE bool read(PyObject* object, Position position) {
    if ((tensor = tensor_in(object, position.accepts.keys))) return true;
    const auto value = position.is_in(position.accepts.numbers) ? number_in(object) : std::nullopt;
    if (value) tensor = &(number = wrapped(*value));
    return tensor;
  }
};

template <>
struct Argument<at::TensorList> : Held<at::TensorList, c10::SmallVector<Tensor, 8>> {
  C10_NOINLINE bool read(PyObject* object, Position position) {
    const auto items = items_in(object);
    return items && std::all_of(items->begin(), items->end(), [&](PyObject* item) {
             const Tensor* tensor = tensor_in(item, position.accepts.keys);
             return tensor && (value.push_back(*tensor), true);
           });
  }
};

template <>
struct Argument<at::ITensorListRef> : Argument<at::TensorList> {};

template <>
struct Argument<at::IntArrayRef> : Held<at::IntArrayRef, Ints> {
  C10_NOINLINE bool read(PyObject* object, Position position) {
    const auto items = items_in(object);
    if (!items && !position.is_in(position.accepts.lone_ints)) return false;
    for (PyObject* item : items.value_or(Objects(object))) {
      const auto size = size_in(item);
      if (!size) return false;
      value.push_back(*size);
    }
    return true;
  }
};

template <>
struct Argument<c10::SymIntArrayRef> : Argument<at::IntArrayRef> {
  c10::SymIntArrayRef get() { return c10::fromIntArrayRefUnchecked(value); }
};

template <class T>
struct Argument<std::optional<T>> {
  Argument<T> given;
  bool is_given = false;

  std::optional<T> get() { return is_given ? std::optional<T>(given.get()) : std::nullopt; }
  bool read(PyObject* object, Position position) {
    return is_none(object) || (is_given = given.read(object, position));
  }
};

template <class T>
struct Argument<c10::OptionalArrayRef<T>> : Argument<std::optional<c10::ArrayRef<T>>> {};

// A function that can be called with Python's objects, one for each parameter. It gives a new reference, or kDeclined.
class Overload {
 public:
  template <class Result, class... Params>
  Overload(Result (*function)(Params...))  // One `enter` serves all functions of a type, which keeps the build short.
      : function_(reinterpret_cast<void*>(function)), enter_(enter<Result, Params...>) {}

  PyObject* operator()(PyObject* const* args, const Accepts& accepts) const { return enter_(function_, args, accepts); }

 private:
  template <class Result, class... Params>
  static PyObject* enter(void* function, PyObject* const* args, const Accepts& accepts) {
    return [&]<size_t... index>(std::index_sequence<index...>) {
      [[maybe_unused]] std::tuple<Argument<std::remove_cvref_t<Params>>...> held;
      if (!(std::get<index>(held).read(args[index], {accepts, index}) && ...)) return kDeclined;
      return object_of(reinterpret_cast<Result (*)(Params...)>(function)(std::get<index>(held).get()...));
    }(std::index_sequence_for<Params...>());
  }

  void* function_;
  PyObject* (*enter_)(void*, PyObject* const*, const Accepts&);
};

// The entry of an overload with no direct path. It saves only the time of torch's parser.
template <auto function>
Overload without_kernel() {
  return []<class Result, class... Params>(Result (*)(Params...)) {
    return +[](Params... args) -> Result { return outcome = Outcome::kNoKernel, dispatched(function, args...); };
  }(function);
}

// A function that Python can ask for by name.
struct Declared {
  static inline std::map<std::string, Declared> all;

  Overload overload;
  std::string python;  // For an ATen overload, where torch binds it. For any other function, its parameters.

  static bool add(const char* name, Overload overload, const char* python) {
    return all.emplace(name, Declared{overload, python}).second;
  }
};

}  // namespace pyboost
