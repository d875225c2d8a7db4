#include "python/rerouting.h"

#include <array>

#include "python/tensor_classes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

struct Builtin {
  Constructor constructor;
  int convention;
  vectorcallfunc original = nullptr;
};

// All of this state is guarded by the GIL.
constinit std::array<Builtin, 4> builtins{{
    {Constructor::Tensor, METH_VARARGS | METH_KEYWORDS},
    {Constructor::AsTensor, METH_VARARGS | METH_KEYWORDS},
    {Constructor::AsArray, METH_VARARGS | METH_KEYWORDS},
    {Constructor::FromNumPy, METH_O},
}};
Replacement replacement = nullptr;
bool everywhere = false;
int users = 0;

PyCFunctionObject* object_of(Builtin& builtin) {
  return reinterpret_cast<PyCFunctionObject*>(torch_builtin(builtin.constructor).ptr());
}

PyObject* rerouted(PyObject* callable, PyObject* const* args, size_t count, PyObject* names) {
  Builtin& builtin = *std::ranges::find_if(
      builtins, [&](Builtin& each) { return torch_builtin(each.constructor).ptr() == callable; });
  if (is_observed()) {
    return enter_from_cpython([&] {
      const auto [positional, keywords] = unpack_call(args, PyVectorcall_NARGS(count), names);
      const std::string name = c10::str("torch.", name_of(builtin.constructor));
      return steal_or_throw(call_observed(name.c_str(), callable, callable, positional, keywords));
    });
  }
  if (const Route route = current_route(); route != Route::Stock) {
    return replacement(builtin.constructor, route, args, PyVectorcall_NARGS(count), names);
  }
  if (builtin.original != nullptr) {
    return builtin.original(callable, args, count, names);
  }
  return enter_from_cpython([&] {
    const auto [positional, keywords] = unpack_call(args, PyVectorcall_NARGS(count), names);
    return call_builtin(callable, positional, keywords);
  });
}

void add_user() {
  if (users++ == 0) {
    for (Builtin& builtin : builtins) {
      builtin.original = std::exchange(object_of(builtin)->vectorcall, rerouted);
    }
  }
}

void remove_user() {
  if (--users == 0) {
    for (Builtin& builtin : builtins) {
      object_of(builtin)->vectorcall = builtin.original;
    }
  }
}

}  // namespace

void set_replacement(Replacement function) {
  replacement = function;
}

const char* rerouting_obstacle() {
  for (Builtin& builtin : builtins) {
    if (!PyCFunction_CheckExact(torch_builtin(builtin.constructor).ptr())) {
      return "they are not builtin functions";
    }
    // CPython's specialised calls bypass the slot, but only for flags that are exactly METH_O.
    const PyCFunctionObject& function = *object_of(builtin);
    if (function.m_ml->ml_flags != (builtin.convention | METH_STATIC)) {
      return "their calling convention is not the expected one";
    }
    if (builtin.convention != METH_O && function.vectorcall != (users > 0 ? rerouted : nullptr)) {
      return "something else has already rerouted them";
    }
  }
  return nullptr;
}

void set_installed(Route route, py::handle observer) {
  const bool installed = route != Route::Stock;
  if (installed) {
    for (const char* obstacle : {rerouting_obstacle(), tensor_classes_obstacle()}) {
      if (obstacle != nullptr) {
        fail(PyExc_RuntimeError, "cannot reroute torch's constructors: ", obstacle);
      }
    }
  }
  if (everywhere != installed) {
    reroute_tensor_classes(installed);
    everywhere = installed;
    installed ? add_user() : remove_user();
  }
  set_route(route, observer);
}

RerouteHere::RerouteHere(Route route) : route_(route) {
  add_user();
}

RerouteHere::~RerouteHere() {
  remove_user();
}

std::pair<py::tuple, py::dict> unpack_call(PyObject* const* args, Py_ssize_t count,
                                           PyObject* names) {
  py::tuple positional(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    positional[i] = py::handle(args[i]);
  }
  py::dict keywords;
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    keywords[PyTuple_GET_ITEM(names, i)] = py::handle(args[count + i]);
  }
  return {std::move(positional), std::move(keywords)};
}

}  // namespace tde
