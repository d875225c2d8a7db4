// Reroutes torch's own builtin constructors without replacing them.
//
// Default devices, dynamo and TorchScript all recognise torch.tensor by identity, so rebinding the
// name breaks them. Instead the function object's vectorcall slot is pointed at us. That reaches
// every alias on every thread, and leaves torch's own code where call_stock() can find it.
#pragma once

#include "python/construct.h"

namespace tde {

/// torch's function object. Not for Constructor::FromDLPack, which is written in Python.
py::handle torch_builtin(Constructor constructor);

/// Calls torch's own implementation, rerouted or not.
py::object call_stock(Constructor constructor, const py::tuple& args, const py::dict& keywords);

/// What rerouted calls run, with METH_FASTCALL's arguments.
using Replacement = PyObject* (*)(Constructor, PyObject* const*, Py_ssize_t, PyObject*);
void set_replacement(Replacement replacement);

/// Why this torch or CPython cannot be rerouted, or null if it can.
const char* rerouting_obstacle();

/// Reroutes on every thread, or stops. Raises RuntimeError, changing nothing, if it cannot.
void set_installed(bool installed);

/// Reroutes on this thread alone, for its scope. There must be no rerouting_obstacle().
class RerouteHere {
 public:
  RerouteHere();
  RerouteHere(const RerouteHere&) = delete;
  RerouteHere& operator=(const RerouteHere&) = delete;
  ~RerouteHere();
};

/// METH_FASTCALL arguments as a tuple and a dict.
std::pair<py::tuple, py::dict> unpack_call(PyObject* const* args, Py_ssize_t count,
                                           PyObject* names);

}  // namespace tde
