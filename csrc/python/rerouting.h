// Reroutes torch's own builtin constructors without replacing them.
//
// Default devices, dynamo and TorchScript all recognise torch.tensor by identity, so rebinding the
// name breaks them. Instead the function object's vectorcall slot is pointed at us. That reaches
// every alias on every thread, and leaves torch's own code where call_builtin() can find it.
#pragma once

#include "assemble/drop_in/constructors.h"
#include "python/route.h"

namespace tde {

/// What rerouted calls run, with METH_FASTCALL's arguments.
using Replacement = PyObject* (*)(Constructor, Route, PyObject* const*, Py_ssize_t, PyObject*);
void set_replacement(Replacement replacement);

/// Why this torch or CPython cannot be rerouted, or null if it can.
const char* rerouting_obstacle();

/// Reroutes these and the constructors of tensor_classes.h on every thread, or with Route::Stock
/// stops. Raises RuntimeError, changing nothing, if it cannot. The caller holds a lock.
void set_installed(Route route, py::handle observer);

/// Reroutes on this thread alone, for its scope. There must be no rerouting_obstacle().
class RerouteHere {
 public:
  explicit RerouteHere(Route route);
  RerouteHere(const RerouteHere&) = delete;
  RerouteHere& operator=(const RerouteHere&) = delete;
  ~RerouteHere();

 private:
  RouteHere route_;
};

/// METH_FASTCALL arguments as a tuple and a dict.
std::pair<py::tuple, py::dict> unpack_call(PyObject* const* args, Py_ssize_t count,
                                           PyObject* names);

}  // namespace tde
