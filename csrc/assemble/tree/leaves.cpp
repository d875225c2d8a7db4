#include "assemble/tree/leaves.h"

#include "assemble/nested/python_numbers.h"
#include "assemble/tree/container.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

bool is_constant(PyObject* node) {
  if (PyList_CheckExact(node)) {
    return count_run(PySequence_Fast_ITEMS(node), PyList_GET_SIZE(node), kAllKinds) ==
           PyList_GET_SIZE(node);
  }
  return node == Py_None || PyUnicode_CheckExact(node) || PyBytes_CheckExact(node) ||
         count_run(&node, 1, kAllKinds) == 1;
}

}  // namespace

py::object map_leaves(py::handle node, KeyPath& path, Opening opening,
                      c10::function_ref<py::object(py::handle)> convert) {
  if (is_constant(node.ptr())) {
    return hold(node);
  }
  static PyObject* const to = intern("to");
  const bool is_moving = opening == Opening::ForMoving;
  const std::optional<Container> container =
      is_tensor(node) || (is_moving && type_has(node, to) && is_mapping(node))
          ? std::nullopt
          : Container::of(node, classify(node));
  if (!container || (container->is_dataclass() && is_moving)) {
    return convert(node);
  }
  std::vector<py::object> children;
  bool has_changed = false;
  for (int64_t i = 0; i < container->size(); ++i) {
    const auto inside = path.enter(container->key(i));
    has_changed |= !children.emplace_back(map_leaves(container->child(i), path, opening, convert))
                        .is(container->child(i));
  }
  return has_changed ? container->build(path, [&](int64_t i) { return children[i]; }) : hold(node);
}

}  // namespace tde
