// Every difference between the supported versions of torch and CPython.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <Python.h>
#include <c10/core/ScalarType.h>
#include <c10/core/StorageImpl.h>
#include <c10/util/overflows.h>
#include <torch/headeronly/version.h>

namespace tde::compat {

// ---- torch ----

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13
constexpr bool kHasMaterializer = true;
inline void set_materializer(c10::StorageImpl& storage, void (*materialize)(c10::StorageImpl*)) {
  storage.set_materializer(materialize);
}
#else
// The copy-on-write storage of older versions is no substitute: when two threads write first, one
// of them can take over the source's memory.
constexpr bool kHasMaterializer = false;
inline void set_materializer(c10::StorageImpl& /*storage*/,
                             void (* /*unused*/)(c10::StorageImpl*)) {}
#endif

/// Newer versions truncate a float before they check it against an integer dtype's maximum.
inline bool truncates_before_range_check() {
  return !c10::overflows<uint8_t, double>(255.5);
}

/// Takes the request, made by torch.overrides.redispatch_function, to skip one dispatch.
template <class State = at::impl::PythonTorchFunctionTLS>
bool take_skip_torch_function() {
  if constexpr (requires { State::exchange_skip_next(false); }) {
    return State::exchange_skip_next(false);
  }
  return false;
}

/// torch.asarray(bytes) is uint8 in newer versions, and the default dtype in older ones.
/// `asarray()` calls torch's own function on some bytes, and returns the dtype of the result.
template <class StockAsArray>
bool raw_bytes_are_uint8(StockAsArray asarray) {
  static int answer = -1;
  if (answer < 0) {
    answer = asarray() == c10::ScalarType::Byte ? 1 : 0;
  }
  return answer == 1;
}

// ---- CPython ----

/// Reads an int that fits one digit, without a call.
inline bool read_small_int(PyObject* object, int64_t& value) {
  auto* number = reinterpret_cast<PyLongObject*>(object);
#if PY_VERSION_HEX >= 0x030C0000
  if (PyUnstable_Long_IsCompact(number) == 0) {
    return false;
  }
  value = PyUnstable_Long_CompactValue(number);
#else
  const Py_ssize_t digits = Py_SIZE(object);
  if (digits < -1 || digits > 1) {
    return false;
  }
  value = digits == 0 ? 0 : digits * static_cast<int64_t>(number->ob_digit[0]);
#endif
  return true;
}

/// A number that changes whenever the type or a base does, and is never reused. Zero if none.
inline unsigned type_version(PyTypeObject* type) {
#if PY_VERSION_HEX < 0x030D0000
  if (PyType_HasFeature(type, Py_TPFLAGS_VALID_VERSION_TAG) == 0) {
    return 0;
  }
#endif
  return type->tp_version_tag;
}

inline bool has_instance_dict(PyTypeObject* type) {
#if PY_VERSION_HEX >= 0x030B0000
  if (PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) != 0) {
    return true;
  }
#endif
  return type->tp_dictoffset != 0;
}

/// 1 and a new reference, 0 if there is no such attribute, or -1 with an error set.
inline int get_optional_attribute(PyObject* object, PyObject* name, PyObject** result) {
#if PY_VERSION_HEX >= 0x030D0000
  return PyObject_GetOptionalAttr(object, name, result);
#else
  return _PyObject_LookupAttr(object, name, result);
#endif
}

inline bool interpreter_is_finalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

}  // namespace tde::compat
