#include "sources/protocols/numpy.h"

#include <array>
#include <string_view>

#include "core/model/element_types.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

// The leading fields of NumPy's structs, which its ABI has kept through versions 1 and 2.
struct Descriptor {
  PyObject base;
  PyTypeObject* scalar_class;
  char kind;
  char letter;
  char byte_order;
  char unused;
  int number;
};

struct NdArray {
  PyObject base;
  std::byte* data;
  int ndim;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  PyObject* viewed;
  Descriptor* descriptor;
  int flags;
  PyObject* weak_references;
};

constexpr int kOwnsData = 0x4;
constexpr int kWritable = 0x400;

const NdArray& fields_of(py::handle array) {
  return *reinterpret_cast<NdArray*>(array.ptr());
}

/// ml_dtypes gives its floating types the names that torch does.
std::optional<ScalarType> ml_dtypes_type(std::string_view name) {
  constexpr std::string_view kPrefix = "ml_dtypes.";
  if (!name.starts_with(kPrefix)) {
    return std::nullopt;
  }
  const std::string bare(name.substr(kPrefix.size()));
  PyObject* torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  PyObject* dtype =
      torch == nullptr ? nullptr : PyDict_GetItemString(PyModule_GetDict(torch), bare.c_str());
  const auto type = dtype == nullptr ? std::nullopt : unpack_dtype(dtype);
  return type && is_number_type(*type) ? type : std::nullopt;
}

std::optional<ScalarType> type_of(const Descriptor& descriptor) {
  // Item sizes by type number, up to half precision. Zero marks long doubles and non-numbers.
  constexpr std::array<uint8_t, 24> kSizes{
      1, 1, 1, 2, 2, 4, 4, sizeof(long), sizeof(long), 8, 8, 4, 8, 0, 8, 16, 0,
      0, 0, 0, 0, 0, 0, 2};
  if (descriptor.number >= 0 && descriptor.number < std::ssize(kSizes)) {
    return type_of_kind(descriptor.kind, kSizes.at(descriptor.number));
  }
  return descriptor.scalar_class == nullptr ? std::nullopt
                                            : ml_dtypes_type(descriptor.scalar_class->tp_name);
}

const char* advice_for(char kind) {
  switch (kind) {
    case 'S':
    case 'T':
    case 'U':
      return "encode the strings as numbers first, as as_tensors() does with categories=";
    case 'M':
    case 'm':
      return "convert the dates or durations to numbers first, as with .astype('int64'), or call "
             "as_tensors()";
    case 'V':
      return "select a numeric field, or call as_tensors() for a tensor for each field";
    default:
      return "convert with .astype() first";
  }
}

}  // namespace

bool is_frozen(py::handle exporter) {
  // NumPy may not be loaded, so its class is recognised by name.
  const auto is_a = [](PyObject* object, std::string_view name) {
    PyTypeObject* type = Py_TYPE(object);
    while (type->tp_base != nullptr && type->tp_base != &PyBaseObject_Type) {
      type = type->tp_base;
    }
    return type->tp_name == name;
  };
  for (PyObject* object = exporter.ptr(); object != nullptr;) {
    if (is_a(object, "numpy.ndarray")) {
      const NdArray& fields = fields_of(object);
      if ((fields.flags & kWritable) != 0 || fields.viewed == nullptr) {
        return (fields.flags & (kWritable | kOwnsData)) == kOwnsData;
      }
      object = fields.viewed;
    } else if (PyMemoryView_Check(object) ||
               Py_TYPE(object)->tp_name == std::string_view("mmap.mmap")) {
      // Neither class runs Python code here. Each refuses once it has been closed.
      Py_buffer buffer;
      if (PyObject_GetBuffer(object, &buffer, PyBUF_FULL_RO) != 0) {
        PyErr_Clear();
        return false;
      }
      const bool read_only = buffer.readonly != 0;
      PyBuffer_Release(&buffer);
      if (!read_only || !PyMemoryView_Check(object)) {
        return read_only;
      }
      object = PyMemoryView_GET_BASE(object);
    } else {
      return PyBytes_Check(object);
    }
  }
  return false;
}

bool block_of_ndarray(py::handle array, Block& block) {
  const NdArray& fields = fields_of(array);
  const std::optional<ScalarType> type = type_of(*fields.descriptor);
  if (!type) {
    return false;
  }
  block.data = fields.data;
  for (int d = 0; d < fields.ndim; ++d) {
    block.shape.push_back(fields.shape[d]);
    block.strides.push_back(fields.strides[d]);
  }
  block.element = {*type, encoding_of_order(fields.descriptor->byte_order, *type)};
  validate(block, Protocol::NumPy);
  return true;
}

bool view_ndarray(py::handle array, ArrayView& view) {
  if (!block_of_ndarray(array, view)) {
    return false;
  }
  view.protocol = Protocol::NumPy;
  view.read_only = (fields_of(array).flags & kWritable) == 0;
  view.frozen = view.read_only && is_frozen(array);
  view.owner = Owner(hold(array));
  return true;
}

bool ndarray_lies_at(py::handle array, const Block& block) {
  const NdArray& fields = fields_of(array);
  return fields.data == block.data &&
         std::equal(fields.shape, fields.shape + fields.ndim, block.shape.begin(),
                    block.shape.end(), std::equal_to<>());
}

std::pair<const void*, int> nature_of_ndarray(py::handle array) {
  return {fields_of(array).descriptor, fields_of(array).ndim};
}

char kind_of_ndarray(py::handle array) {
  return fields_of(array).descriptor->kind;
}

bool holds_records(py::handle array) {
  return kind_of_ndarray(array) == 'V' && !type_of(*fields_of(array).descriptor) &&
         !array.attr("dtype").attr("names").is_none();
}

const std::byte* data_if_like_ndarray(py::handle model, py::handle array) {
  const NdArray& a = fields_of(model);
  const NdArray& b = fields_of(array);
  bool alike = a.descriptor == b.descriptor && a.ndim == b.ndim;
  for (int d = 0; alike && d < a.ndim; ++d) {
    alike = a.shape[d] == b.shape[d] && a.strides[d] == b.strides[d];
  }
  return alike ? b.data : nullptr;
}

Reading read_ndarray(py::handle array, Refusal& refusal) {
  Reading reading;
  if (view_ndarray(array, reading.view.emplace())) {
    return reading;
  }
  const Descriptor& descriptor = *fields_of(array).descriptor;
  if (descriptor.kind == 'O') {
    // The base class's method: a masked array's own would turn its masked items into None.
    static Imported ndarray("numpy", "ndarray");
    return {std::nullopt, ndarray.get().attr("tolist")(array)};
  }
  const char* advice = advice_for(descriptor.kind);
  const py::object dtype = array.attr("dtype");
  const std::string scalar_name = py::str(dtype.attr("type").attr("__name__"));
  return {refusal.unsupported(
              c10::str("NumPy's ", scalar_name, " (", std::string(py::str(dtype)), ")"), advice),
          {}};
}

bool is_private_ndarray(py::handle array) {
  for (;;) {
    const NdArray& fields = fields_of(array);
    if (array.ref_count() != 1 || fields.weak_references != nullptr) {
      return false;
    }
    if ((fields.flags & kOwnsData) != 0) {
      return (fields.flags & kWritable) != 0;
    }
    if (fields.viewed == nullptr || Py_TYPE(fields.viewed) != Py_TYPE(array.ptr())) {
      return false;
    }
    array = fields.viewed;
  }
}

std::optional<ScalarType> numpy_scalar_type(py::handle scalar) {
  static Imported generic("numpy", "generic");
  // Through the base class, which a subclass's own `dtype` attribute cannot disturb.
  const py::object dtype = generic.get().attr("dtype").attr("__get__")(scalar);
  return type_of(*reinterpret_cast<Descriptor*>(dtype.ptr()));
}

ArrayView view_numpy_scalar(py::handle scalar, ScalarType type) {
  ArrayView view;
  view.protocol = Protocol::NumPy;
  view.data = numpy_scalar_data(scalar);
  view.element = {type};
  view.read_only = true;
  view.owner = Owner(hold(scalar));
  return view;
}

}  // namespace tde
