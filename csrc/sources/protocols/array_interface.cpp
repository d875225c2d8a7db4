#include "sources/protocols/array_interface.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "core/model/element_types.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/protocols/buffer.h"
#include "sources/protocols/devices.h"

namespace tde {
namespace {

class Interface {
 public:
  Interface(py::object dict, Protocol protocol) : dict_(std::move(dict)), protocol_(protocol) {
    if (!PyDict_Check(dict_.ptr())) {
      fail(PyExc_TypeError, "expected __", name_of(protocol), "__ to be a dict, but found ",
           type_name(dict_));
    }
  }

  /// Null if the key is absent or None.
  [[nodiscard]] py::object optional(const char* key) const {
    PyObject* value = PyDict_GetItemString(dict_.ptr(), key);
    return value == Py_None ? py::object() : hold(value);
  }

  [[nodiscard]] py::object required(const char* key) const {
    py::object value = optional(key);
    return value ? value : (malformed(key, "is missing"), py::object());
  }

  [[nodiscard]] int64_t integer(const char* key, py::handle value) const {
    if (PyIndex_Check(value.ptr()) == 0) {
      malformed(key, c10::str("holds a ", type_name(value), " where an integer belongs"));
    }
    int overflow = 0;
    const int64_t number =
        PyLong_AsLongLongAndOverflow(steal_or_throw(PyNumber_Index(value.ptr())).ptr(), &overflow);
    if (overflow != 0) {
      malformed(key, "holds an integer that overflows");
    }
    return number;
  }

  [[nodiscard]] py::tuple tuple(const char* key, py::handle value) const {
    if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) {
      malformed(key, c10::str("is a ", type_name(value), " and not a tuple"));
    }
    return py::tuple(hold(value));
  }

  [[nodiscard]] Dims integers(const char* key, py::handle value) const {
    Dims numbers;
    for (const py::handle item : tuple(key, value)) {
      numbers.push_back(integer(key, item));
    }
    return numbers;
  }

  [[noreturn]] void malformed(const char* key, const std::string& problem) const {
    fail(PyExc_ValueError, "malformed __", name_of(protocol_), "__: '", key, "' ", problem);
  }

 private:
  py::object dict_;
  Protocol protocol_;
};

struct HeldInterface {
  py::object object;
  py::object dict;  ///< A producer may park the memory's true owner in it.
  Owner buffer;
};

/// `text` is not empty.
std::optional<Element> element_of_typestr(std::string_view text) {
  const bool has_order = std::string_view("<>|=").find(text[0]) != std::string_view::npos;
  const std::optional<ScalarType> type = type_of_numpy_name(text.substr(has_order ? 1 : 0));
  return type ? std::optional(Element{*type, encoding_of_order(text[0], *type)}) : std::nullopt;
}

std::optional<Element> parse_typestr(const Interface& interface, Refusal& refusal) {
  const py::object value = interface.required("typestr");
  if (!PyUnicode_Check(value.ptr()) && !PyBytes_Check(value.ptr())) {
    interface.malformed("typestr", c10::str("is a ", type_name(value), " and not a string"));
  }
  const std::string text =
      PyBytes_Check(value.ptr()) ? value.cast<std::string>() : std::string(py::str(value));
  if (text.empty()) {
    interface.malformed("typestr", "is empty, and not a code like '<f4'");
  }
  std::optional<Element> element = element_of_typestr(text);
  if (!element) {  // NumPy has many more names for its types, and torch takes them all.
    element = element_of_typestr(upcall::standard_typestr(value).cast<std::string>());
  }
  return element ? element
                 : refusal.unsupported(c10::str("typestr '", text, "'"),
                                       "convert to a numeric type first");
}

void take_address(const Interface& interface, py::handle data, ArrayView& view) {
  const py::tuple pair = interface.tuple("data", data);
  if (pair.size() != 2) {
    interface.malformed("data", "is not a pair (address, read_only)");
  }
  const int64_t address = pair[0].is_none() ? 0 : interface.integer("data", pair[0]);
  if (address < 0) {
    interface.malformed("data", "holds a negative address");
  }
  view.data = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  view.read_only = py::bool_(py::object(pair[1]));
  validate(view, view.protocol);
}

/// Data given as an object with a buffer has a known length, so the layout is checked against it.
Owner take_buffer(const Interface& interface, py::handle data, ArrayView& view) {
  Refusal refusal;
  std::optional<ArrayView> bytes = read_bytes(data, refusal);
  if (!bytes) {
    interface.malformed(
        "data", c10::str("is neither an address nor a contiguous buffer, but a ", type_name(data)));
  }
  const py::object offset_value = interface.optional("offset");
  const int64_t offset = offset_value ? interface.integer("offset", offset_value) : 0;
  const int64_t length = bytes->shape[0];
  if (offset < 0 || offset > length) {
    interface.malformed("offset", c10::str("is outside the ", length, " bytes of the data"));
  }
  view.data = bytes->data + offset;
  view.read_only = bytes->read_only;
  validate(view, view.protocol);
  if (const Span span = span_of(view); offset + span.low < 0 || offset + span.high > length) {
    interface.malformed("data", c10::str("has ", length, " bytes, too few for shape ",
                                         tuple_text(view.shape), " and its strides"));
  }
  if (view.element.type == ScalarType::Bool && PyBytes_Check(data.ptr())) {
    view.element.encoding = Encoding::LooseBool;  // PIL writes 255 for true.
  }
  return std::move(bytes->owner);
}

/// As in torch, the index of a `wanted` device is believed.
void place_on_gpu(const Interface& interface, std::optional<c10::Device> wanted, ArrayView& view) {
  const py::object stream = interface.optional("stream");
  // The specification forbids 0, but torch takes it, and some producers use it for no stream.
  const int64_t handle = stream ? interface.integer("stream", stream) : 0;
  if (handle < 0) {
    interface.malformed("stream", "must not be negative");
  }
  view.device = {interface_device_type(), 0};
  const c10::DeviceType type = device_of(view).type();
  if (wanted && wanted->type() == type && wanted->has_index()) {
    view.device.device_id = +wanted->index();
  } else if (const std::optional<c10::DeviceIndex> index = index_from_pointer(view)) {
    view.device.device_id = +*index;
  } else if (torch_has_device(view.device.device_type)) {  // If not, making the tensor will say so.
    if (!view.empty()) {
      interface.malformed("data", "holds an address that is on no device");
    }
    initialize_device(type);
    view.device.device_id = +c10::impl::VirtualGuardImpl(type).getDevice().index();
  }
  if (handle != 0) {
    wait_for_handle(device_of(view), handle);
  }
}

}  // namespace

std::optional<ArrayView> read_array_interface(py::handle object, Offer offer, Attempt& attempt) {
  PyObject* found = nullptr;
  const int status = compat::get_optional_attribute(object.ptr(), attribute_of(offer), &found);
  if (status <= 0) {
    return status < 0 ? attempt.declined() : std::nullopt;
  }
  auto held =
      std::make_unique<HeldInterface>(HeldInterface{hold(object), steal_or_throw(found), {}});
  const bool on_gpu = offer == Offer::CudaArrayInterface;
  ArrayView view;
  view.protocol = on_gpu ? Protocol::CudaArrayInterface : Protocol::ArrayInterface;
  const Interface interface(held->dict, view.protocol);

  const std::optional<Element> element = parse_typestr(interface, attempt);
  if (!element) {
    return std::nullopt;
  }
  view.element = *element;
  view.shape = interface.integers("shape", interface.required("shape"));
  if (const py::object strides = interface.optional("strides")) {
    view.strides = interface.integers("strides", strides);
    if (view.strides.size() != view.shape.size()) {
      interface.malformed("strides", "and 'shape' differ in length");
    }
  }
  if (interface.optional("mask")) {
    interface.malformed("mask", "is not supported; fill the masked values first");
  }

  const py::object data = on_gpu ? interface.required("data") : interface.optional("data");
  if (on_gpu || (data && PyTuple_Check(data.ptr()))) {
    take_address(interface, data, view);
  } else {
    held->buffer = take_buffer(interface, data ? py::handle(data) : object, view);
    // PIL makes new bytes for each dict. They are ours alone if their only references are the
    // dict's, the buffer export's and `data`, and the dict's only references are `interface` and
    // `held`.
    if (data && PyBytes_CheckExact(data.ptr()) && data.ref_count() == 3 &&
        held->dict.ref_count() == 2) {
      view.provenance = Provenance::Private;
    }
  }
  if (on_gpu) {
    place_on_gpu(interface, attempt.device, view);
  }
  view.owner = Owner(std::move(held));
  return view;
}

}  // namespace tde
