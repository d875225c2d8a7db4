#include "runtime/interpreter.h"

#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <new>
#include <typeinfo>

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

struct PostponedRelease {
  void* context;
  void (*deleter)(void*);
  PostponedRelease* next;
};

/// It has no destructor, because tensors are still freed while a thread's locals are destroyed.
struct Releases {
  int depth = 0;
  PostponedRelease* postponed = nullptr;
};

/// Runs between two bytecodes of the main thread, where an exception would hit unrelated code.
int give_pending_warning(void* text) {
  const std::unique_ptr<std::string> message(static_cast<std::string*>(text));
  if (PyErr_WarnEx(PyExc_UserWarning, message->c_str(), 1) != 0) {
    PyErr_WriteUnraisable(nullptr);
  }
  return 0;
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

bool is_mapping(py::handle object) {
  static Imported mapping("collections.abc", "Mapping");
  static PyObject* const keys = intern("keys");
  return PyDict_Check(object.ptr()) ||
         (type_has(object, keys) && py::isinstance(object, mapping.get()));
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

void without_gil_or_signals(c10::function_ref<void()> stretch) {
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
}

void without_gil(c10::function_ref<void()> stretch) {
  without_gil_or_signals(stretch);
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

void release_in_turn(void* context, void (*deleter)(void*)) noexcept {
  constexpr int kMostNested = 8;
  thread_local Releases of_this_thread;
  Releases& releases = of_this_thread;
  if (releases.depth >= kMostNested) {
    if (auto* later = new (std::nothrow) PostponedRelease{context, deleter, releases.postponed}) {
      releases.postponed = later;
      return;
    }
  }
  ++releases.depth;
  deleter(context);
  while (releases.postponed != nullptr) {
    const std::unique_ptr<PostponedRelease> next(releases.postponed);
    releases.postponed = next->next;
    next->deleter(next->context);
  }
  --releases.depth;
}

void warn_from_any_thread(const std::string& message) {
  // Inside one of torch's Python functions, a handler keeps the warning until that returns.
  // Elsewhere, as in a compiled kernel, the base handler would print it past Python's filters.
  const c10::WarningHandler& handler = *c10::WarningUtils::get_warning_handler();
  if (typeid(handler) == typeid(c10::WarningHandler) && Py_IsInitialized() != 0 &&
      !compat::interpreter_is_finalizing()) {
    auto* pending = new std::string(message);
    if (Py_AddPendingCall(give_pending_warning, pending) == 0) {
      return;
    }
    delete pending;
  }
  TORCH_WARN(message);
}

std::string brief_repr(py::handle value) {
  static Imported shortened("reprlib", "repr");
  const bool is_short = PyUnicode_Check(value.ptr()) && PyUnicode_GET_LENGTH(value.ptr()) <= 200;
  return is_short ? std::string(py::repr(value)) : shortened.get()(value).cast<std::string>();
}

}  // namespace tde
