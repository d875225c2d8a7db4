#include "assemble/drop_in/default_collate.h"

#include "assemble/nested/dense.h"
#include "assemble/nested/shape_check.h"
#include "assemble/tree/container.h"
#include "runtime/deferred_release.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

constexpr const char* kTorchCollate = "torch.utils.data._utils.collate";
constinit Imported collate_module("torch.utils.data._utils", "collate");
constinit Imported stock_tensors(kTorchCollate, "collate_tensor_fn");
constinit Imported stock_arrays(kTorchCollate, "collate_numpy_array_fn");
constinit Imported stock_numpy_scalars(kTorchCollate, "collate_numpy_scalar_fn");
constinit Imported stock_floats(kTorchCollate, "collate_float_fn");
constinit Imported stock_ints(kTorchCollate, "collate_int_fn");

/// The function that default_collate_fn_map gives for `sample`, or null.
py::object handler_for(py::handle map, py::handle sample) {
  if (PyObject* exact = PyDict_GetItem(map.ptr(), py::type::handle_of(sample).ptr())) {
    return hold(exact);
  }
  for (const auto [types, handler] : py::dict(hold(map))) {
    py::object held = hold(handler);
    if (py::isinstance(sample, hold(types))) {
      return held;
    }
  }
  return {};
}

/// Whether stacking these needs torch.stack: for autograd, a subclass, a device or channels_last.
bool needs_aten(py::handle samples) {
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(samples.ptr()); ++i) {
    const py::handle sample = PySequence_Fast_GET_ITEM(samples.ptr(), i);
    if (is_tensor(sample) &&
        (!is_only_values(sample) ||
         unpack_tensor(sample).suggest_memory_format() != c10::MemoryFormat::Contiguous)) {
      return true;
    }
  }
  return false;
}

/// Whether two of the tensors and ndarrays differ in dtype.
bool mixes_dtypes(py::handle samples) {
  std::optional<ScalarType> first;
  return std::any_of(samples.begin(), samples.end(), [&](py::handle sample) {
    ArrayView view;
    if (is_tensor(sample)) {
      view.element.type = unpack_tensor(sample).scalar_type();
    } else if (classify(sample).kind != Kind::NdArray || !view_ndarray(sample, view)) {
      return false;
    }
    first = first.value_or(view.element.type);
    return first != view.element.type;
  });
}

/// Whether any sample is one that as_tensor might read otherwise than as an array of its own dtype.
/// None is left for the stacking to report.
bool has_other_than_arrays(py::handle samples) {
  PyObject* const* items = PySequence_Fast_ITEMS(samples.ptr());
  const PyTypeObject* first = Py_TYPE(items[0]);
  return std::any_of(items, items + PySequence_Fast_GET_SIZE(samples.ptr()), [&](PyObject* sample) {
    return Py_TYPE(sample) != first && sample != Py_None && !is_tensor(sample);
  });
}

/// Whether an ndarray looks like channels_last, which torch.stack keeps if every sample has it.
bool may_be_channels_last(py::handle sample) {
  ArrayView view;
  return classify(sample).kind == Kind::NdArray && view_ndarray(sample, view) &&
         (view.ndim() == 4 || view.ndim() == 5) && view.strides[1] < view.strides.back();
}

/// Whether this Sequence is one that default_collate fails to take apart and rebuild.
bool is_array_only(py::handle sample) {
  static Imported array_class("array", "array");
  if (PyMemoryView_Check(sample.ptr())) {
    return PyMemoryView_GET_BUFFER(sample.ptr())->ndim != 1;
  }
  return py::isinstance(sample, array_class.get()) &&
         py::str("fd").contains(sample.attr("typecode"));
}

bool is_worker() {
  static Imported worker_info("torch.utils.data", "get_worker_info");
  return !worker_info.get()().is_none();
}

/// A worker's batch goes to the main process through shared memory, so it is made there.
Placement placement_for(c10::Device device, bool in_worker) {
  return Placement(device, in_worker ? Placement::Memory::Shared : Placement::Memory::Heap);
}

class Collation {
 public:
  py::object collate(py::handle batch) {
    static Imported sequence("collections.abc", "Sequence");
    const py::object samples =
        steal_or_throw(PySequence_Fast(batch.ptr(), "expected a sequence of samples"));
    if (PySequence_Fast_GET_SIZE(samples.ptr()) == 0) {
      fail(PyExc_IndexError, "cannot collate an empty batch");
    }
    const py::object first = hold(PySequence_Fast_GET_ITEM(samples.ptr(), 0));
    if (const py::object handler = handler_for(handlers_, first)) {
      return collate_leaves(batch, samples, handler);
    }
    if (is_mapping(first)) {
      return collate_mappings(samples, first);
    }
    if (py::isinstance(first, sequence.get()) && !is_array_only(first)) {
      return collate_sequences(samples, first);
    }
    if (PyComplex_Check(first.ptr())) {
      return stack(samples, Rules::Items, ScalarType::ComplexDouble);
    }
    return collate_arrays(samples, /*by_as_tensor=*/false);
  }

 private:
  [[nodiscard]] py::object call(py::handle handler, py::handle batch) const {
    return handler(batch, py::arg("collate_fn_map") = handlers_);
  }

  [[nodiscard]] std::string where(int64_t sample) const {
    return c10::str("sample ", sample, path_.empty() ? "" : ", key ", path_.text());
  }

  py::object collate_leaves(py::handle batch, py::handle samples, py::handle handler) {
    if (handler.is(stock_arrays.get())) {
      return collate_arrays(samples, /*by_as_tensor=*/true);
    }
    if (has_modes_) {
      return call(handler, batch);
    }
    if (handler.is(stock_floats.get())) {
      return stack(samples, Rules::Items, ScalarType::Double);
    }
    if (handler.is(stock_ints.get()) || handler.is(stock_numpy_scalars.get())) {
      return stack(samples, Rules::Items, std::nullopt);
    }
    if (handler.is(stock_tensors.get())) {
      if (stacks_natively(samples)) {
        return stack(samples, Rules::Stack, std::nullopt);
      }
      require_equal_shapes(samples);
    }
    return call(handler, batch);
  }

  /// In a worker, torch gives the batch the first sample's dtype, and does not promote.
  [[nodiscard]] bool stacks_natively(py::handle samples) const {
    return !needs_aten(samples) && !(in_worker_ && mixes_dtypes(samples));
  }

  /// As in default_collate, arrays become tensors, and so meet a function registered for those.
  /// It makes them `by_as_tensor` after an ndarray; the arrays that it refuses keep their own
  /// dtype.
  py::object collate_arrays(py::handle samples, bool by_as_tensor) {
    PyObject* for_tensors =
        PyDict_GetItem(handlers_.ptr(), reinterpret_cast<PyObject*>(tensor_class()));
    if (!has_modes_ && stock_tensors.get().ptr() == for_tensors && stacks_natively(samples) &&
        !(by_as_tensor && has_other_than_arrays(samples)) &&
        !may_be_channels_last(samples[py::int_(0)].cast<py::object>())) {
      return stack(samples, Rules::Stack, std::nullopt);
    }
    py::list tensors;
    std::vector<Owner> on_devices;
    for (const py::handle sample : samples) {
      const py::object tensor = is_tensor(sample)
                                    ? hold(sample)
                                    : (by_as_tensor ? upcall::as_tensor : upcall::asarray)(sample);
      tensors.append(tensor);
      if (!tensor.is(sample) && is_exact_tensor(tensor) && !unpack_tensor(tensor).is_cpu()) {
        on_devices.push_back(hold_until_read(Owner(tensor), unpack_tensor(tensor).device()));
      }
    }
    return for_tensors == nullptr ? call(stock_tensors.get(), tensors) : collate(tensors);
  }

  void require_equal_shapes(py::handle samples) const {
    std::optional<Dims> expected;
    int64_t number = 0;
    for (const py::handle sample : samples) {
      if (is_tensor(sample) && !unpack_tensor(sample).is_nested()) {
        const Dims shape = shape_of(unpack_tensor(sample));
        if (shape != expected.value_or(shape)) {
          fail(PyExc_RuntimeError, "expected shape ", tuple_text(*expected), " at ", where(number),
               ", but found an array of shape ", tuple_text(shape), kUnequalSamples);
        }
        expected = shape;
      }
      ++number;
    }
  }

  py::object stack(py::handle samples, Rules rules, std::optional<ScalarType> type) {
    const auto locate = [&](IntArrayRef index) {
      return index.empty() ? "the batch" : where(index[0]) + index_text(index.slice(1));
    };
    WalkContext context(rules, type, locate);
    const DiscoveredShape found = discover_shape(context, samples);
    const Placement placement = placement_for(found.device.value_or(c10::kCPU), in_worker_);
    return wrap_tensor(assemble_dense(context, samples, found.shape, placement));
  }

  /// `name` is what messages call the `key`.
  py::object collate_field(const py::tuple& samples, py::handle key, py::handle name) {
    // A function that is registered with torch gets a tuple for a position, as zip() gives it.
    const bool is_position = PyTuple_CheckExact(PyTuple_GET_ITEM(samples.ptr(), 0));
    const py::object column =
        column_of_samples(samples, key, [&](int64_t i) { return where(i); }, is_position);
    const auto inside = path_.enter(name);
    return collate(column);
  }

  py::object collate_mappings(py::handle batch, py::handle first) {
    const py::tuple samples(hold(batch));
    py::dict fields;
    for (const py::handle key : py::list(hold(first))) {
      fields[key] = collate_field(samples, key, key);
    }
    return rebuild_mapping(first, std::move(fields), /*by_update=*/true);
  }

  py::object collate_sequences(py::handle batch, py::handle first) {
    py::list rows;
    size_t size = 0;
    for (const py::handle sample : py::tuple(hold(batch))) {
      const auto number = std::ssize(rows);
      if (PySequence_Check(sample.ptr()) == 0 && !py::hasattr(sample, "__len__")) {
        fail(PyExc_TypeError, "expected a sequence at ", where(number), ", but found ",
             type_name(sample));
      }
      const py::tuple row = steal_or_throw(PySequence_Tuple(sample.ptr()));
      size = number == 0 ? row.size() : size;
      if (row.size() != size) {
        fail(PyExc_RuntimeError, "each sample should be of equal size: expected ", size,
             ", but found ", row.size(), " items at ", where(number));
      }
      rows.append(row);
    }
    const py::tuple samples(rows);
    const bool is_named = PyTuple_Check(first.ptr()) && py::hasattr(first, "_fields");
    py::list fields;
    for (size_t field = 0; field < size; ++field) {
      const py::object position = py::int_(field);
      fields.append(collate_field(
          samples, position, is_named ? py::object(first.attr("_fields")[position]) : position));
    }
    if (is_named) {
      return py::type::of(first)(*fields);
    }
    return PyTuple_Check(first.ptr()) ? py::object(fields) : rebuild_sequence(first, fields);
  }

  /// Looked up for each batch, as a program may replace the whole map.
  static py::object current_handlers() {
    static PyObject* const name = intern("default_collate_fn_map");
    return collate_module.get().attr(name);
  }

  KeyPath path_;
  py::object handlers_ = current_handlers();
  bool has_modes_ = at::impl::torch_function_mode_enabled() || !is_plain_eager();
  bool in_worker_ = is_worker();
};

}  // namespace

Placement placement_of_collated(c10::Device device) {
  return placement_for(device, is_worker());
}

py::object collate(py::handle batch) {
  // Iterating over either would give its columns or their names, and they would pass for samples.
  if (PyDict_Check(batch.ptr()) || classify(batch).is_table) {
    fail(PyExc_TypeError, "expected a sequence of samples, but found the columns of a ",
         type_name(batch), "; as_tensors() converts each column, and so does a Collator");
  }
  return Collation().collate(batch);
}

}  // namespace tde
