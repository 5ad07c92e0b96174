// The entry of DivMod with a rounding mode. ATen's truncation kills the process on the smallest integer over -1.
#include "dispatcher/compiled/entry.h"
#include "dispatcher/compiled/overload.h"

namespace pyboost {
namespace {

// Promotion may cut a divisor down to 32 bits. Narrower integers are divided as wider ones, and so are safe.
bool may_become_minus_one(int64_t value) { return int32_t(value) == -1; }

bool may_hold_minus_one(const Tensor& divisor) {
  const at::ScalarType dtype = divisor.scalar_type();
  if (dtype > at::kLong) return !at::isFloatingType(dtype);
  const auto dense = divisor.expect_contiguous();
  return AT_DISPATCH_INTEGRAL_TYPES(dtype, "div", [&] {
    const scalar_t* first = dense->const_data_ptr<scalar_t>();
    return std::any_of(first, first + dense->numel(), may_become_minus_one);
  });
}

PyObject* divide_and_round(const Call& call) {
  PyObject* const args[] = {unboxed(call.args[0]), unboxed(call.args[1]), unboxed(call.args[2])};
  const Tensor *input = call.tensor(args[0]), *other = call.tensor(args[1]);
  if ((!input && !other) || (input && !is_plain(*input)) || (other && !is_plain(*other))) return kDeclined;
  if (is_word(args[2], "trunc")) {
    const bool may_crash = !(input && input->is_floating_point()) &&
                           (other ? may_hold_minus_one(*other) : may_become_minus_one(int_in(args[1]).value_or(1)));
    if (may_crash) return kDeclined;
  } else if (!is_word(args[2], "floor")) {
    return kDeclined;
  }
  static const Overload divide = Declared::all.at("aten::div.Tensor_mode").overload;
  return divide(args, {.numbers = 0b11});
}

const OwnEntry div_entry("DivMod", divide_and_round);

}  // namespace
}  // namespace pyboost
