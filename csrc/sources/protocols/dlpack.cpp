#include "sources/protocols/dlpack.h"

#include <c10/util/ScopeExit.h>

#include <array>
#include <string_view>

#include "runtime/streams.h"
#include "sources/libraries.h"
#include "sources/protocols/devices.h"
#include "sources/protocols/dlpack_descriptor.h"

namespace tde {
namespace {

using torch_dlpack_ext::ManagedTensor;

/// Some capsules do not own their memory, so the producer is held too, and released last.
struct HeldTensor {
  py::object producer;
  ManagedTensor managed;
};

bool is_on_streams(const ArrayView& view) {
  return !view.on_host() && has_stream_handles(device_of(view).type());
}

/// The capsule keeps ownership, so the result must be release()d.
ManagedTensor borrow_from_capsule(py::handle capsule) {
  if (!PyCapsule_CheckExact(capsule.ptr())) {
    fail(PyExc_BufferError, "expected a DLPack capsule from __dlpack__, but found ",
         type_name(capsule));
  }
  const char* given = PyCapsule_GetName(capsule.ptr());
  const std::string_view name = given == nullptr ? "" : given;
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), given);
  if (name == kVersionedCapsule) {
    return ManagedTensor(static_cast<DLManagedTensorVersioned*>(pointer));
  }
  if (name == kLegacyCapsule) {
    return ManagedTensor(static_cast<DLManagedTensor*>(pointer));
  }
  fail(PyExc_ValueError, "expected a capsule with the name '", kVersionedCapsule, "' or '",
       kLegacyCapsule, "', but found '", name, "'",
       name.starts_with("used_") ? ": a DLPack capsule can be consumed only once" : "");
}

ArrayView view_of(const ManagedTensor& managed) {
  ArrayView view = view_descriptor(managed);
  if (!view.dlpack_version) {  // A legacy capsule has no READ_ONLY flag.
    const auto& legacy = reinterpret_cast<const DLManagedTensor&>(managed.tensor());
    view.read_only = library_of_function(reinterpret_cast<void*>(legacy.deleter)).immutable;
    view.frozen = view.read_only;
  }
  return view;
}

ArrayView adopt(ManagedTensor managed, py::handle producer) {
  auto held = std::make_unique<HeldTensor>(HeldTensor{hold(producer), std::move(managed)});
  const ManagedTensor& adopted = held->managed;
  Owner owner(std::move(held));
  ArrayView view = view_of(adopted);
  view.owner = std::move(owner);
  return view;
}

std::optional<ArrayView> read_exchange_api(py::handle producer, const DLPackExchangeAPI& api,
                                           Attempt& attempt) {
  const auto declined = [&](const char* function) {
    if (PyErr_Occurred() == nullptr) {
      PyErr_Format(PyExc_BufferError, "%s failed for %s", function, type_name(producer));
    }
    return attempt.declined();
  };
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(producer.ptr(), &managed) != 0 ||
      managed == nullptr) {
    return declined("managed_tensor_from_py_object_no_sync");
  }
  ArrayView view = adopt(ManagedTensor(managed), producer);
  if (is_on_streams(view)) {
    void* stream = nullptr;
    if (api.current_work_stream == nullptr ||
        api.current_work_stream(view.device.device_type, view.device.device_id, &stream) != 0) {
      return declined("current_work_stream");
    }
    wait_for_handle(device_of(view), reinterpret_cast<uintptr_t>(stream));
  }
  return view;
}

/// The type and the id in an answer to __dlpack_device__.
std::pair<int64_t, int64_t> read_device_pair(py::handle device) {
  const py::object pair =
      steal_or_throw(PySequence_Fast(device.ptr(), "__dlpack_device__ gave no tuple"));
  if (PySequence_Fast_GET_SIZE(pair.ptr()) != 2) {
    fail(PyExc_ValueError, "expected (device_type, device_id) from __dlpack_device__, but found ",
         std::string(py::repr(device)));
  }
  const py::object type = hold(PySequence_Fast_GET_ITEM(pair.ptr(), 0));
  const py::object index = hold(PySequence_Fast_GET_ITEM(pair.ptr(), 1));
  const auto number = [](py::object field) {
    if (PyIndex_Check(field.ptr()) == 0) {
      field = py::getattr(field, "value", field);  // The standard's own type is a plain Enum.
    }
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(field.ptr(), &overflow);
    return value == -1 && PyErr_Occurred() != nullptr ? throw py::error_already_set() : value;
  };
  const int64_t code = number(type);
  return {code, code == kDLCPU ? 0 : number(index)};
}

/// The `stream` argument for a producer on that device, or null.
py::object stream_for(int64_t code, int64_t id, const Library& library) {
  const bool is_gpu = code == kDLCUDA || code == kDLCUDAManaged || code == kDLROCM;
  if (!is_gpu && !(code == kDLExtDev && has_stream_handles(c10::kPrivateUse1))) {
    return {};
  }
  if (id < 0 || id > std::numeric_limits<c10::DeviceIndex>::max()) {
    fail(PyExc_BufferError, "__dlpack_device__ gave a device_id that is out of range: ", id);
  }
  const c10::DeviceType type = is_gpu ? c10::kCUDA : c10::kPrivateUse1;
  if (torch_has_device(code) && is_capturing(type)) {
    // The producer must not make the capturing stream wait.
    return library.misreads_no_stream ? py::object(py::none()) : py::int_(-1);
  }
  const uintptr_t stream = current_handle({type, static_cast<c10::DeviceIndex>(id)});
  // The protocol spells CUDA's default stream 1, and ROCm's 0.
  return py::int_(stream == 0 && code != kDLROCM ? 1 : stream);
}

/// Calls __dlpack__ with only the keywords needed. Null, with the error set, if that fails.
PyObject* call_dlpack(py::handle producer, py::handle stream, bool versioned,
                      std::optional<bool> copy = std::nullopt) {
  static PyObject* const version =
      py::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION).release().ptr();
  static PyObject* const stream_name = intern("stream");
  static PyObject* const version_name = intern("max_version");
  static PyObject* const copy_name = intern("copy");
  // By whether there is a stream, and then by how many of the two newer keywords follow it.
  static const std::array<PyObject*, 6> keywords{
      nullptr,
      PyTuple_Pack(1, version_name),
      PyTuple_Pack(2, version_name, copy_name),
      PyTuple_Pack(1, stream_name),
      PyTuple_Pack(2, stream_name, version_name),
      PyTuple_Pack(3, stream_name, version_name, copy_name)};
  PyObject* const flag = copy == true ? Py_True : Py_False;
  std::array<PyObject*, 4> arguments{producer.ptr(), version, flag};
  if (stream) {
    arguments = {producer.ptr(), stream.ptr(), version, flag};
  }
  return PyObject_VectorcallMethod(attribute_of(Offer::DLPack), arguments.data(), 1,
                                   keywords.at((stream ? 3 : 0) + (!versioned ? 0
                                                                   : copy     ? 2
                                                                              : 1)));
}

/// Python reports a bad keyword with TypeError itself. A subclass, like pyarrow's, is about the
/// data.
bool may_be_unknown_keyword() {
  return PyErr_Occurred() == PyExc_TypeError;
}

/// Asks a producer whose device torch cannot use to bring its values to the host.
std::optional<ArrayView> read_copy_on_host(py::handle producer, Attempt& attempt) {
  py::object capsule;
  try {
    capsule = producer.attr(attribute_of(Offer::DLPack))(
        py::arg("max_version") = py::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION),
        py::arg("dl_device") = py::make_tuple(int{kDLCPU}, 0));
  } catch (py::error_already_set& error) {
    error.restore();
    return attempt.declined();
  }
  return adopt(take_from_capsule(capsule), producer);
}

/// Some producers that also have the CUDA interface, which torch reads first, always report device
/// 0.
void correct_device(ArrayView& view) {
  const c10::Device reported = device_of(view);
  view.device.device_id = +index_from_pointer(view).value_or(reported.index());
  if (const c10::Device actual = device_of(view); actual != reported) {
    order_after(current_stream(actual), current_stream(reported));
  }
}

std::optional<ArrayView> read_method(py::handle producer, const Library& library,
                                     Attempt& attempt) {
  static PyObject* const device_method = intern("__dlpack_device__");
  py::object stream;
  if (PyObject* device = PyObject_CallMethodNoArgs(producer.ptr(), device_method)) {
    const auto [code, id] = read_device_pair(steal_or_throw(device));
    if (attempt.device && attempt.copy != false && !torch_has_device(code)) {
      if (std::optional<ArrayView> view = read_copy_on_host(producer, attempt)) {
        return view;
      }
    }
    stream = stream_for(code, id, library);
  } else if (PyErr_ExceptionMatches(PyExc_AttributeError) != 0) {
    PyErr_Clear();  // The earliest producers have only __dlpack__.
  } else {
    return attempt.declined();
  }

  // A legacy capsule cannot say that it is a copy, so a caller's copy=False is passed on. The newer
  // forms are tried on every call: a wrapper class can hold an old producer now and a new one next.
  const bool forbids_copy = attempt.copy == false;
  PyObject* capsule =
      call_dlpack(producer, stream, /*versioned=*/true, forbids_copy ? attempt.copy : std::nullopt);
  if (capsule == nullptr && forbids_copy && may_be_unknown_keyword()) {
    PyErr_Clear();
    capsule = call_dlpack(producer, stream, /*versioned=*/true);
  }
  if (capsule == nullptr && may_be_unknown_keyword()) {
    PyErr_Clear();
    capsule = call_dlpack(producer, stream, /*versioned=*/false);
  } else if (capsule == nullptr && attempt.copy == true) {
    // Some producers refuse this keyword, and others can export nothing else.
    attempt.declined();
    capsule = call_dlpack(producer, stream, /*versioned=*/true, /*copy=*/true);
  }
  if (capsule == nullptr && stream && may_be_unknown_keyword()) {
    // With no stream, the producer readies its data for the default one, which is awaited below.
    attempt.declined();
    stream = {};
    capsule = call_dlpack(producer, stream, /*versioned=*/false);
  }
  if (capsule == nullptr) {
    return attempt.declined();
  }
  ArrayView view = adopt(take_from_capsule(steal_or_throw(capsule)), producer);
  if (!stream && is_on_streams(view)) {
    wait_for_handle(device_of(view), 0);
  }
  return view;
}

bool has_read_only_buffer(py::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    return false;
  }
  Py_buffer buffer;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_FULL_RO) != 0) {
    Refusal().declined();
    return false;
  }
  const bool read_only = buffer.readonly != 0;
  PyBuffer_Release(&buffer);
  return read_only;
}

}  // namespace

ManagedTensor take_from_capsule(py::handle capsule) {
  ManagedTensor managed = borrow_from_capsule(capsule);
  PyCapsule_SetName(capsule.ptr(), managed.version() ? "used_dltensor_versioned" : "used_dltensor");
  return managed;
}

std::optional<ArrayView> read_dlpack(py::handle producer, const Traits& traits, Attempt& attempt) {
  const auto read = [&]() -> std::optional<ArrayView> {
    // A tensor's exchange API would skip its class's overrides.
    if (traits.exchange_api != nullptr && traits.kind != Kind::Tensor) {
      if (auto view = read_exchange_api(producer, *traits.exchange_api, attempt)) {
        return view;
      }
    }
    return offers(producer, traits, Offer::DLPack) ? read_method(producer, *traits.library, attempt)
                                                   : std::nullopt;
  };
  std::optional<ArrayView> view = read();
  if (view && is_on_streams(*view) && offers(producer, traits, Offer::CudaArrayInterface)) {
    correct_device(*view);
  }
  if (view && !view->read_only && !view->dlpack_version) {
    // The producer's other protocols can say what its legacy capsule cannot.
    view->read_only = traits.type_offers(Offer::ArrowArray) || has_read_only_buffer(producer);
  }
  return view;
}

ArrayView read_capsule(py::handle capsule) {
  return adopt(take_from_capsule(capsule), capsule);
}

ArrayView peek_capsule(py::handle capsule) {
  ManagedTensor managed = borrow_from_capsule(capsule);
  const auto give_back = c10::make_scope_exit([&] { std::ignore = managed.release(); });
  return view_of(managed);
}

}  // namespace tde
