#include "assemble/transforms/fingerprint.h"

#include <c10/util/SmallVector.h>

#include <cmath>

namespace tde::transforms {
namespace {

class Fingerprint {
 public:
  explicit Fingerprint(py::handle ways) : ways_(ways) {}

  void add(py::handle value, int depth) {
    PyObject* const object = value.ptr();
    keep(reinterpret_cast<PyObject*>(Py_TYPE(object)));
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
        PyUnicode_CheckExact(object)) {
      keep(object);
      if (PyFloat_CheckExact(object) && std::signbit(PyFloat_AS_DOUBLE(object))) {
        keep(Py_True);  // To Python, -0.0 equals 0.0.
      }
    } else if (depth > kDeepest || parts_.size() > kMostParts) {
      is_whole_ = false;
    } else if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
        add(hold(PySequence_Fast_GET_ITEM(object, i)), depth + 1);
      }
      keep(Py_Ellipsis);
    } else if (PyDict_Check(object)) {
      if (PyDict_GET_SIZE(object) > 0) {
        add(py::list(value.attr("items")()), depth + 1);
      }
    } else if (object != Py_None) {
      add_by_class(value, depth + 1);
    }
  }

  py::object result() && {
    if (!is_whole_) {
      return py::none();
    }
    py::tuple tuple(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      PyTuple_SET_ITEM(tuple.ptr(), i, parts_[i].release().ptr());
    }
    return tuple;
  }

 private:
  static constexpr int kDeepest = 16;
  static constexpr size_t kMostParts = 1 << 14;

  void keep(PyObject* part) { parts_.push_back(hold(part != nullptr ? part : Py_Ellipsis)); }

  void add_by_class(py::handle value, int depth) {
    const py::handle type(reinterpret_cast<PyObject*>(Py_TYPE(value.ptr())));
    PyObject* const known = PyDict_GetItem(ways_.ptr(), type.ptr());
    const py::object way = known != nullptr ? hold(known) : py::object(ways_[type]);
    if (way.ptr() == Py_True) {
      keep(value.ptr());
    } else if (PyTuple_CheckExact(way.ptr())) {
      const py::object own = steal_or_throw(PyObject_GenericGetDict(value.ptr(), nullptr));
      for (const py::handle name : py::reinterpret_borrow<py::tuple>(way)) {
        if (PyTuple_CheckExact(name.ptr())) {
          add_shared(PyTuple_GET_ITEM(name.ptr(), 0), PyTuple_GET_ITEM(name.ptr(), 1), depth);
        } else if (PyObject* const found = PyDict_GetItem(own.ptr(), name.ptr())) {
          add(hold(found), depth);
        } else {
          add_shared(type.ptr(), name.ptr(), depth);
        }
      }
    } else if (!way.is_none()) {
      add(way(value), depth);
    }
  }

  void add_shared(PyObject* holder, PyObject* name, int depth) {
    PyObject* const found = PyType_Check(holder)
                                ? _PyType_Lookup(reinterpret_cast<PyTypeObject*>(holder), name)
                                : PyDict_GetItem(holder, name);
    if (found != nullptr && PyDict_Check(found)) {
      add(hold(found), depth);
    } else {
      keep(found);
    }
  }

  py::handle ways_;
  c10::SmallVector<py::object, 256> parts_;
  bool is_whole_ = true;
};

}  // namespace

py::object fingerprint(py::handle value, py::handle ways) {
  Fingerprint print(ways);
  print.add(value, 0);
  return std::move(print).result();
}

}  // namespace tde::transforms
