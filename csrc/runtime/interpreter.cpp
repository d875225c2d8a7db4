#include "runtime/interpreter.h"

#include <c10/util/ScopeExit.h>
#include <unistd.h>

namespace tde {
namespace {

/// At exit, CPython ends a daemon thread that asks for the GIL by unwinding its stack, which would
/// release Python objects without the GIL. Such a thread sleeps until the process ends instead.
template <class Take>
[[gnu::noinline]] void take_gil_or_sleep(Take take) {
  auto sleep = c10::make_scope_exit([] {
    for (;;) {
      pause();
    }
  });
  take();
  sleep.release();
}

}  // namespace

void raise_message(PyObject* type, const std::string& message, py::error_already_set* cause) {
  // A message may quote a producer's bytes, which need not be UTF-8.
  const py::object text = steal_or_throw(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace"));
  const py::object error = py::handle(type)(text);
  if (cause != nullptr) {
    PyException_SetCause(error.ptr(), cause->value().inc_ref().ptr());
  }
  PyErr_SetObject(type, error.ptr());
  throw py::error_already_set();
}

bool is_recoverable(const py::error_already_set& error) {
  return error.matches(PyExc_Exception) && !error.matches(PyExc_MemoryError) &&
         !error.matches(PyExc_RecursionError);
}

py::object optional_attribute(py::handle object, PyObject* name) {
  PyObject* result = nullptr;
  if (compat::get_optional_attribute(object.ptr(), name, &result) < 0) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(result);
}

py::handle Imported::get() {
  if (object_ == nullptr) {
    py::object found = py::module_::import(module_);
    for (const py::handle part : py::str(name_).attr("split")(".")) {
      found = found.attr(part);
    }
    object_ = found.release().ptr();
  }
  return object_;
}

void without_gil(c10::function_ref<void()> stretch) {
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr error;
  try {
    stretch();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  take_gil_or_sleep([state] { PyEval_RestoreThread(state); });
  if (error) {
    std::rethrow_exception(error);
  }
  check_signals();
}

void release_under_gil(c10::function_ref<void()> release) noexcept {
  if (Py_IsInitialized() == 0 || compat::interpreter_is_finalizing()) {
    return;
  }
  PyGILState_STATE state{};
  take_gil_or_sleep([&state] { state = PyGILState_Ensure(); });
  if (PyErr_Occurred() == nullptr) {
    release();
  } else {
    const py::error_scope pending;
    release();
  }
  PyGILState_Release(state);
}

}  // namespace tde
