// export(): a DLPack producer that holds a tensor in the dtype and layout another runtime asks for.
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <pybind11/stl.h>

#include <numeric>

#include "assemble/nested/tensor_snapshot.h"
#include "core/convert/share_or_copy.h"
#include "core/convert/transfer.h"
#include "core/model/element_types.h"
#include "core/read_only/protection.h"
#include "python/bindings.h"
#include "runtime/deferred_release.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/protocols/dlpack.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

using torch_dlpack_ext::Flags;
using torch_dlpack_ext::ManagedTensor;
using Pair = std::pair<int, int>;

constexpr auto locate_in_tensor = [](IntArrayRef index) { return "tensor" + index_text(index); };

/// A copy with the given strides, aligned to 64 bytes as all of torch's allocations are.
at::Tensor copy_of(py::handle object, ScalarType type, IntArrayRef strides, c10::Device device) {
  const at::Tensor& tensor = unpack_tensor(object);
  if (!tensor.is_cpu()) {
    // torch orders a free only after the work on the stream that the tensor was made on.
    const Owner held = hold_until_read(Owner(hold(object)), tensor.device());
    return Placement(device).allocate_on_device(tensor.sizes(), type, strides).copy_(tensor);
  }
  const ArrayView view = view_tensor(is_plain_memory(tensor) ? tensor : snapshot(object));
  at::Tensor copy = Placement().allocate(view.shape, type, strides);
  transfer(view, target_of(block_of(copy, /*for_writing=*/true)));
  return copy;
}

/// The capsule deletes the tensor unless a consumer has renamed it.
py::object into_capsule(ManagedTensor managed) {
  const auto destroy = [](PyObject* capsule) {
    for (const char* name : {kVersionedCapsule, kLegacyCapsule}) {
      if (PyCapsule_IsValid(capsule, name) != 0) {
        const py::error_scope pending;
        void* pointer = PyCapsule_GetPointer(capsule, name);
        const ManagedTensor unused =
            name == kLegacyCapsule ? ManagedTensor(static_cast<DLManagedTensor*>(pointer))
                                   : ManagedTensor(static_cast<DLManagedTensorVersioned*>(pointer));
      }
    }
  };
  const char* name = managed.version() ? kVersionedCapsule : kLegacyCapsule;
  // The capsule is made first, so that its failure leaves `managed` the owner.
  py::object capsule = steal_or_throw(PyCapsule_New(&managed, name, nullptr));
  PyCapsule_SetPointer(capsule.ptr(),
                       std::visit([](void* pointer) { return pointer; }, managed.release()));
  PyCapsule_SetDestructor(capsule.ptr(), destroy);
  return capsule;
}

ManagedTensor describe_host_tensor(const at::Tensor& tensor, bool versioned, bool read_only) {
  struct Context {
    c10::Storage storage;
    Dims shape;
    Dims strides;
  };
  // A const pointer leaves a tensor that copies on its first write as it is. torch's own lazy
  // clones must copy now, as they would later let go of the memory that the consumer has.
  void* data =
      block_of(tensor, /*for_writing=*/!(read_only && holds_read_only_source(tensor))).data;
  const DLDataType dtype = dlpack_type(tensor.scalar_type());
  auto* context = new Context{tensor.storage(), Dims(tensor.sizes()), Dims(tensor.strides())};
  const DLTensor described{data,  {kDLCPU, 0},           static_cast<int32_t>(tensor.dim()),
                           dtype, context->shape.data(), context->strides.data(),
                           0};
  const auto deleter = [](void* held) {
    // The last reference to a storage may be its Python object's.
    if (Py_IsInitialized() != 0) {
      release_in_turn(held, [](void* unused) { delete static_cast<Context*>(unused); });
    }
  };
  return versioned ? ManagedTensor::versioned(described, context, deleter)
                   : ManagedTensor::legacy(described, context, deleter);
}

/// Makes the consumer's `stream` wait for the current one. A copy of ours has no other owner who
/// could keep it until that stream has read it, so torch is told to.
ManagedTensor describe_device_tensor(const at::Tensor& tensor, bool is_copy, py::object stream,
                                     std::optional<Pair> max_version) {
  if (has_stream_handles(tensor.device().type())) {
    const int64_t handle = stream.is_none()             ? 0
                           : PyLong_Check(stream.ptr()) ? stream.cast<int64_t>()
                                                        : -2;
    if (handle < -1) {
      fail(PyLong_Check(stream.ptr()) ? PyExc_ValueError : PyExc_TypeError,
           "expected stream to be None, -1 or a stream's handle, but found ",
           std::string(py::repr(stream)));
    }
    if (handle != -1) {
      make_handle_wait(tensor.device(), handle);
      if (is_copy) {
        lend_to_handle(tensor.storage().data_ptr(), handle);
      }
    }
    stream = py::int_(-1);
  }
  return take_from_capsule(wrap_tensor(tensor).attr("__dlpack__")(
      py::arg("stream") = stream, py::arg("max_version") = max_version));
}

CopyMode copy_mode(std::optional<bool> copy) {
  return !copy ? CopyMode::IfNeeded : *copy ? CopyMode::Always : CopyMode::Never;
}

class Export {
 public:
  Export(at::Tensor tensor, bool read_only, bool is_copy)
      : tensor_(std::move(tensor)), read_only_(read_only), is_copy_(is_copy) {
    const c10::DeviceType type = tensor_.device().type();
    if ((tensor_.is_xpu() || has_stream_handles(type)) && !is_capturing(type)) {
      made_.emplace(type);
      made_->record(current_stream(tensor_.device()));
    }
  }

  [[nodiscard]] Pair device() const {
    const DLDevice device = dlpack_device(tensor_.device());
    return {device.device_type, device.device_id};
  }

  [[nodiscard]] py::object capsule(const py::object& stream, std::optional<Pair> max_version,
                                   std::optional<Pair> wanted, std::optional<bool> copy) const {
    const HiddenFromModes hidden;
    require_storage(tensor_);
    const bool versioned = max_version && max_version->first >= 1;
    const bool moves = wanted && *wanted != this->device();
    const c10::Device device = moves ? c10::Device(c10::kCPU) : tensor_.device();
    const Action action =
        decide({.device = tensor_.device()}, {.device = device, .copy = copy_mode(copy)}).action;
    if (action == Action::Refuse || (moves && *wanted != Pair{kDLCPU, 0})) {
      fail(PyExc_BufferError, "cannot export to device ",
           tuple_text({wanted->first, wanted->second}), " from ", tensor_.device(),
           copy == false ? " without a copy" : "");
    }
    const bool copies = action == Action::Copy;
    if (read_only_ && !versioned) {
      fail(PyExc_BufferError,
           "a legacy DLPack capsule cannot say that it is read-only; pass max_version=(1, 0) or "
           "later");
    }
    const c10::OptionalDeviceGuard on_device(tensor_.device());
    if (made_ && !is_capturing(made_->device_type())) {
      made_->block(current_stream(tensor_.device()));
    }
    const at::Tensor given = copies ? copy_of(wrap_tensor(tensor_), tensor_.scalar_type(),
                                              strides_of_copy(layout_of(tensor_)), device)
                                    : tensor_;
    if (given.is_cpu() && !stream.is_none() && !stream.equal(py::int_(-1))) {
      fail(PyExc_ValueError, "expected stream=None for host memory, but found ",
           std::string(py::repr(stream)));
    }
    ManagedTensor managed =
        given.is_cpu() ? describe_host_tensor(given, versioned, read_only_)
                       : describe_device_tensor(given, copies || is_copy_, stream, max_version);
    managed.set_flags((read_only_ ? Flags::READ_ONLY : Flags::NONE) |
                      (copies ? Flags::IS_COPIED : Flags::NONE));
    return into_capsule(std::move(managed));
  }

  /// NumPy's __array__. A capsule keeps the memory alive, and Python builds the array over it.
  [[nodiscard]] py::object array(const py::object& dtype, std::optional<bool> copy) const {
    if (!tensor_.is_cpu() && copy == false) {
      fail(PyExc_ValueError, "cannot give NumPy a tensor on ", tensor_.device(), " without a copy");
    }
    // A change of dtype is a copy already, and NumPy makes that one.
    const bool copies = !tensor_.is_cpu() || (copy == true && dtype.is_none());
    const py::object holder = capsule(py::none(), Pair{1, 0}, Pair{kDLCPU, 0}, copies);
    const DLTensor& given = static_cast<DLManagedTensorVersioned*>(
                                PyCapsule_GetPointer(holder.ptr(), kVersionedCapsule))
                                ->dl_tensor;
    return upcall::to_ndarray(holder, reinterpret_cast<uintptr_t>(given.data), shape(),
                              std::vector<int64_t>(given.strides, given.strides + given.ndim),
                              type(), py::arg("read_only") = read_only_ && !copies,
                              py::arg("dtype") = dtype,
                              py::arg("copy") = copies ? std::nullopt : copy);
  }

  [[nodiscard]] py::tuple shape() const { return {py::cast(tensor_.sizes().vec())}; }
  [[nodiscard]] py::object type() const { return wrap_dtype(tensor_.scalar_type()); }

  [[nodiscard]] std::string text() const {
    return c10::str("Export(shape=", tuple_text(tensor_.sizes()),
                    ", dtype=", dtype_name(tensor_.scalar_type()), ", device='", tensor_.device(),
                    "', read_only=", read_only_ ? "True" : "False", ")");
  }

 private:
  at::Tensor tensor_;
  bool read_only_;
  bool is_copy_;
  std::optional<c10::Event> made_;  ///< The stream may have changed by the time a consumer asks.
};

Dims strides_for_order(IntArrayRef shape, const std::vector<int64_t>& order) {
  Dims dimensions(shape.size());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!std::ranges::is_permutation(order, dimensions)) {
    fail(PyExc_ValueError, "expected dim_order to be a permutation of ", tuple_text(dimensions),
         ", but found ", tuple_text(order));
  }
  return strides_in_order(shape, order);
}

/// Why DLPack cannot describe the tensor as it lies, or null if it can.
const char* export_obstacle(const at::Tensor& tensor) {
  if (tensor.is_conj() || tensor.is_neg()) {
    return "its conj or neg bit must be resolved";
  }
  if (tensor.is_cpu() ? !is_plain_memory(tensor) : tensor.key_set().has(c10::DispatchKey::Python)) {
    return "its values are not plain memory";
  }
  return nullptr;
}

/// Whether it is torch's wrapper that marks a tensor read-only for DLPack. Older versions have
/// none.
bool is_read_only_wrapper(py::handle tensor) {
  static Imported dlpack("torch.utils", "dlpack");
  static PyObject* const name = intern("ReadOnlyTensorWrapper");
  if (is_exact_tensor(tensor)) {
    return false;
  }
  const py::object wrapper = optional_attribute(dlpack.get(), name);
  return wrapper &&
         PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(wrapper.ptr())) != 0;
}

py::object export_tensor(py::handle object, py::handle dtype,
                         const std::optional<std::vector<int64_t>>& order, bool read_only,
                         std::optional<bool> copy) {
  if (!is_tensor(object)) {
    fail(PyExc_TypeError, "expected a tensor, but found ", type_name(object),
         "; call as_tensor first");
  }
  const HiddenFromModes hidden;
  const at::Tensor& tensor = unpack_tensor(object);
  if (tensor.requires_grad()) {
    fail(PyExc_BufferError, "cannot export a tensor that requires grad; call .detach() first");
  }
  if (tensor.layout() != c10::kStrided || tensor.is_nested() || tensor.is_quantized() ||
      tensor.is_meta()) {
    fail(PyExc_BufferError, "DLPack cannot describe a sparse, nested, quantized or meta tensor");
  }
  if (is_read_only_wrapper(object)) {
    // The wrapper refuses every torch function, so the tensor inside it is exported.
    return export_tensor(wrap_tensor(tensor.detach()), dtype, order, /*read_only=*/true, copy);
  }
  const std::optional<ScalarType> type =
      dtype.is_none() ? tensor.scalar_type() : unpack_dtype(dtype);
  if (!type) {
    fail(PyExc_TypeError, "expected dtype to be a torch.dtype, but found ", type_name(dtype));
  }
  dlpack_type(*type);  // Raises if DLPack has no such type.
  const Request request{.dtype = type,
                        .copy = copy_mode(copy),
                        .strides = order ? strides_for_order(tensor.sizes(), *order) : Dims()};
  const Block layout = layout_of(tensor);
  const Decision decision =
      decide({export_obstacle(tensor), tensor.scalar_type(), tensor.device(), &layout}, request);
  if (decision.action == Action::Refuse) {
    fail(PyExc_BufferError, "cannot export this tensor without a copy: ", decision.copy_reason);
  }
  if (decision.action == Action::Share) {
    require_storage(tensor);
    // An alias, so that later changes to the tensor's shape do not reach the export.
    at::Tensor alias = tensor.detach();
    return py::cast(Export(order ? alias.as_strided(alias.sizes(), request.strides) : alias,
                           read_only || is_unprotected(tensor), /*is_copy=*/false));
  }
  require_tensor_fits(object, *type, Rules::Exact, locate_in_tensor);
  return py::cast(Export(
      copy_of(object, *type, order ? request.strides : strides_of_copy(layout), tensor.device()),
      read_only, /*is_copy=*/true));
}

}  // namespace

void bind_export(py::module_& module) {
  // pybind11 would let __new__ and pickle make an instance that holds no Export, and then crash.
  const py::custom_type_setup no_new(
      [](PyHeapTypeObject* type) { type->ht_type.tp_flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION; });
  py::class_<Export>(module, "_Export", no_new,
                     "A DLPack producer made by export(). It can be used many times.")
      .def(
          "__reduce__",
          [](const Export&) {
            fail(PyExc_TypeError, "cannot pickle or copy an export; send the tensor instead");
          },
          "__reduce__(self)\n--\n\nRaises TypeError.")
      .def(
          "__dlpack__",
          [](const Export& self, const py::object& stream, std::optional<Pair> max_version,
             std::optional<Pair> device, std::optional<bool> copy) {
            return enter_from_pybind(
                [&] { return self.capsule(stream, max_version, device, copy); });
          },
          py::kw_only(), py::arg("stream") = py::none(), py::arg("max_version") = py::none(),
          py::arg("dl_device") = py::none(), py::arg("copy") = py::none(),
          "__dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
          "A capsule, as the array API standard defines it.")
      .def("__dlpack_device__", &Export::device,
           "__dlpack_device__(self)\n--\n\nThe DLPack device type and index.")
      .def(
          "__array__",
          [](const Export& self, const py::object& dtype, std::optional<bool> copy) {
            return enter_from_pybind([&] { return self.array(dtype, copy); });
          },
          py::arg("dtype") = py::none(), py::arg("copy") = py::none(),
          "__array__(self, dtype=None, copy=None)\n--\n\n"
          "The values as an ndarray, which shares host memory.")
      .def_property_readonly("shape", &Export::shape, "The extents, as a tuple.")
      .def_property_readonly("dtype", &Export::type, "The torch.dtype that consumers get.")
      .def("__repr__", &Export::text);
  module.def(
      "export",
      [](py::handle tensor, py::handle dtype, const std::optional<std::vector<int64_t>>& order,
         bool read_only, std::optional<bool> copy) {
        return enter_from_pybind(
            [&] { return export_tensor(tensor, dtype, order, read_only, copy); });
      },
      py::arg("tensor"), py::kw_only(), py::arg("dtype") = py::none(),
      py::arg("dim_order") = py::none(), py::arg("read_only") = false, py::arg("copy") = py::none(),
      "export(tensor, *, dtype=None, dim_order=None, read_only=False, copy=None)\n--\n\n"
      "A DLPack producer that holds `tensor` in the given dtype and order of dimensions.\n\n"
      "`dim_order` lists the dimensions outermost first. The memory is shared if the tensor "
      "already\n"
      "fits, and otherwise copied once; with copy=False that is a BufferError. A value that an\n"
      "integer `dtype` cannot hold is an OverflowError.");
}

}  // namespace tde
