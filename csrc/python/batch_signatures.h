// The signatures of the batch calls, each written once. A Python function's parser and its manual,
// and an operator's schema and kernel, all derive from these tables.
#pragma once

#include <array>

#include "runtime/interpreter.h"

namespace tde {

/// Every parameter of a batch call. It has one type and one default, whichever call takes it.
enum class Arg : uint8_t {
  Arrays,
  Rows,
  Data,
  Fields,
  Dim,
  Value,
  Side,
  Length,
  MultipleOf,
  Truncate,
  ReturnMask,
  Nulls,
  Categories,
  Precedents,
  Dtype,
  FloatDtype,
  Permute,
  Scale,
  Mean,
  Std,
  Out,
  Device,
  PinMemory,
  NonBlocking,
  Count
};

/// The arguments of one call, as Python objects that the caller keeps alive.
class BatchArguments {
 public:
  /// Each starts as its default.
  BatchArguments();
  py::handle& operator[](Arg which) { return values_[static_cast<size_t>(which)]; }
  py::handle operator[](Arg which) const { return values_[static_cast<size_t>(which)]; }

 private:
  std::array<py::handle, static_cast<size_t>(Arg::Count)> values_;
};

struct BatchSignature {
  const char* name;
  std::vector<Arg> parameters;  ///< The first is required.
  /// It knows nothing of torch-function modes: a default device must already be in the arguments.
  py::object (*run)(const BatchArguments&);
  size_t positional = 1;  ///< How many parameters may be given by position.

  /// Takes METH_FASTCALL's arguments. Raises TypeError if they do not fit.
  [[nodiscard]] BatchArguments bind(PyObject* const* args, Py_ssize_t count, PyObject* names) const;
  /// As inspect.signature() reads it from the start of a docstring.
  [[nodiscard]] std::string text() const;
  /// The parameters of its operator, with their brackets. An operator's results cannot depend on an
  /// argument, so it has no `return_mask`.
  [[nodiscard]] std::string schema() const;
};

extern const BatchSignature kStack, kPad, kPack, kAsTensors, kCollator;

}  // namespace tde
