#include "assemble/drop_in/constructors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DefaultDtype.h>

#include "assemble/drop_in/alias.h"
#include "assemble/nested/dense.h"
#include "core/convert/to_tensor.h"
#include "core/read_only/protection.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/protocols/buffer.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/protocols.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

Request request_for(Constructor constructor, const Arguments& arguments) {
  Request request{
      .dtype = arguments.dtype,
      .device = arguments.device,
      .memory = arguments.pin_memory ? Placement::Memory::Pinned : Placement::Memory::Heap,
      .shares_read_only = arguments.shares_read_only};
  if (constructor == Constructor::Tensor || arguments.copy == true) {
    request.copy = CopyMode::Always;
  } else if (constructor == Constructor::FromNumPy || arguments.copy == false) {
    request.copy = CopyMode::Never;
  }
  if (constructor == Constructor::FromDLPack && request.device && request.device->is_cpu()) {
    request.device = c10::kCPU;  // DLPack knows of one host, whatever the index.
  }
  return request;
}

/// Leaves a call to torch's own constructor. That is done for symbolic numbers, storages and
/// quantized dtypes, and where versions of torch disagree.
py::object hand_over(Constructor constructor, py::handle data, const Arguments& arguments) {
  py::dict keywords;
  if (arguments.dtype) {
    keywords["dtype"] = wrap_dtype(*arguments.dtype);
  }
  if (arguments.device) {
    keywords["device"] = wrap_device(*arguments.device);
  }
  if (arguments.copy) {
    keywords["copy"] = *arguments.copy;
  }
  if (arguments.requires_grad) {
    keywords["requires_grad"] = *arguments.requires_grad;
  }
  if (arguments.pin_memory) {
    keywords["pin_memory"] = true;
  }
  return call_builtin(torch_builtin(constructor), py::make_tuple(data), keywords);
}

at::Tensor from_tensor(const at::Tensor& tensor, const Request& request, bool keeps_history) {
  const c10::Device device = request.device.value_or(tensor.device());
  const ScalarType type = request.dtype.value_or(tensor.scalar_type());
  const Candidate source{.type = tensor.scalar_type(), .device = tensor.device()};
  const Action action = decide(source, request).action;
  if (action == Action::Refuse) {
    fail(PyExc_ValueError, cannot_alias_phrase(source, request), "; leave out copy=False");
  }
  if (action == Action::Copy && !(keeps_history && has_history(tensor)) && device.is_cpu() &&
      is_plain_memory(tensor) && is_plain_eager() &&
      (type == tensor.scalar_type() ||
       (is_number_type(type) && is_number_type(tensor.scalar_type())))) {
    return to_tensor(
        view_tensor(tensor),
        {.dtype = type, .device = device, .copy = CopyMode::Always, .memory = request.memory});
  }
  return request.placement(device).convert(keeps_history ? tensor : tensor.detach(), type,
                                           request.copy == CopyMode::Always);
}

at::Tensor tensor_from_tensor(Constructor constructor, py::handle data, const Request& request,
                              std::optional<bool> requires_grad) {
  if (constructor == Constructor::Tensor &&
      PyErr_WarnEx(PyExc_UserWarning,
                   "To copy construct from a tensor, prefer its own .detach().clone(), which says "
                   "that the autograd history is dropped.",
                   1) != 0) {
    throw py::error_already_set();
  }
  at::Tensor result = from_tensor(unpack_tensor(data), request, constructor != Constructor::Tensor);
  if (constructor == Constructor::AsArray && requires_grad == false && result.requires_grad()) {
    return result.is_leaf() ? result.set_requires_grad(false) : result.detach();
  }
  return result;
}

at::Tensor from_dlpack(py::handle data, const Traits& traits, const Request& request,
                       std::optional<bool> copy) {
  if (traits.kind == Kind::Tensor) {
    const at::Tensor& tensor = unpack_tensor(data);
    const bool exportable = !tensor.requires_grad() && !tensor.is_conj() && !tensor.is_meta() &&
                            tensor.layout() == c10::kStrided && !tensor.is_quantized();
    // Otherwise its own __dlpack__ either refuses it or belongs to a subclass.
    if (exportable && (is_exact_tensor(data) || tensor.is_neg() || !is_plain_eager())) {
      return from_tensor(is_plain_eager() ? unrelated_alias(tensor) : tensor, request,
                         /*keeps_history=*/false);
    }
  }
  if (ArrayView view; traits.kind == Kind::NdArray && is_exact_ndarray(data) &&
                      view_ndarray(data, view) && view.element.encoding == Encoding::Native) {
    return to_tensor(std::move(view), request);
  }
  Attempt attempt;
  attempt.copy = copy;
  attempt.device = request.device;
  std::optional<ArrayView> view = read_by_dlpack(data, traits, attempt);
  if (!view && attempt.any()) {
    attempt.raise();
  }
  if (!view) {
    fail(PyExc_RuntimeError, "expected a DLPack capsule or an object with __dlpack__, but found ",
         type_name(data), "; as_tensor takes other arrays and sequences");
  }
  return to_tensor(std::move(*view), request);
}

at::Tensor from_numpy(py::handle data, const Traits& traits, const Request& request) {
  if (traits.kind != Kind::NdArray) {
    fail(PyExc_TypeError, "expected np.ndarray (got ", type_name(data),
         "); as_tensor takes other arrays and sequences");
  }
  ArrayView view;
  if (!view_ndarray(data, view)) {
    fail(PyExc_TypeError, "cannot share an ndarray of dtype ",
         std::string(py::str(data.attr("dtype"))),
         ", which torch lacks; as_tensor converts an object array of numbers, and .astype() the "
         "rest");
  }
  return to_tensor(std::move(view), request);
}

ScalarType raw_bytes_type(const ArrayView& view) {
  const bool own_type = compat::raw_bytes_are_uint8([] {
    const HiddenFromModes hidden;
    const TorchFunctionState no_modes(at::impl::ALL_DISABLED);
    const py::bytearray probe(std::string(sizeof(double), '\0'));
    return unpack_tensor(
               call_builtin(torch_builtin(Constructor::AsArray), py::make_tuple(probe), {}))
        .scalar_type();
  });
  return own_type ? view.element.type : c10::get_default_dtype_as_scalartype();
}

at::Tensor from_anything(Constructor constructor, py::handle data, const Traits& traits,
                         Request& request, std::optional<bool> copy) {
  const bool is_asarray = constructor == Constructor::AsArray;
  const auto place = [&] { request.device = request.device.value_or(default_tensor_device()); };
  if (ArrayView view; traits.kind == Kind::NdArray && view_ndarray(data, view)) {
    if (!is_asarray) {
      place();
    }
    return to_tensor(std::move(view), request);
  }
  if (traits.kind == Kind::NumPyScalar && is_asarray &&
      traits.scalar_type != ScalarType::Undefined) {
    if (decide({.obstacle = "it is a scalar"}, request).action == Action::Refuse) {
      fail(PyExc_RuntimeError, "can't alias NumPy scalars; leave out copy=False");
    }
    request.copy = CopyMode::Always;
    return to_tensor(view_numpy_scalar(data, traits.scalar_type), request);
  }
  if (traits.kind == Kind::Bytes && !is_asarray) {
    fail(PyExc_TypeError, "invalid data type '", type_name(data),
         "': expected numbers, but found '", type_name(data), "'; asarray() reads raw bytes");
  }

  if (is_asarray && request.dtype && traits.kind == Kind::Other && traits.offers == 0) {
    if (std::optional<ArrayView> record = read_record_bytes(data)) {
      reinterpret(*record, *request.dtype);
      return to_tensor(std::move(*record), request);
    }
  }
  const bool has_protocols = traits.kind == Kind::Other || traits.kind == Kind::Bytes;
  Interpretation source = has_protocols
                              ? interpret(data, traits,
                                          {.rules = is_asarray ? Rules::Cast : Rules::Items,
                                           .dtype_given = request.dtype.has_value(),
                                           .copy = copy,
                                           .device = request.device})
                              : Interpretation{};
  if (source.view) {
    ArrayView& view = *source.view;
    if (is_asarray && is_raw_bytes(data, view)) {
      reinterpret(view, request.dtype ? *request.dtype : raw_bytes_type(view));
    } else if (source.item_type) {
      request_as_items(request, source);
      place();
    }
    return to_tensor(std::move(view), request);
  }
  if (source.items && is_tensor(source.items) && request.copy != CopyMode::Never) {
    // ATen has computed its values.
    return from_tensor(unpack_tensor(source.items), request,
                       /*keeps_history=*/constructor != Constructor::Tensor);
  }
  if (decide({.obstacle = kSequenceReason}, request).action == Action::Refuse) {
    fail(PyExc_ValueError, "can't alias arbitrary sequence into a tensor: this ", type_name(data),
         " is not an array of numbers; leave out copy=False");
  }
  place();
  WalkContext context(Rules::Items, request.dtype, locate_in_data);
  if (has_protocols) {
    context.sources.remember(data, std::move(source));
  }
  return assemble_dense(context, data, discover_shape(context, data).shape,
                        request.placement(c10::kCPU));
}

}  // namespace

const char* name_of(Constructor constructor) {
  constexpr std::array names{"tensor", "as_tensor", "asarray", "from_dlpack", "from_numpy"};
  return names.at(static_cast<size_t>(constructor));
}

py::handle torch_builtin(Constructor constructor) {
  static constinit std::array<Imported, 5> functions{{
      {"torch._C", "_VariableFunctions.tensor"},
      {"torch._C", "_VariableFunctions.as_tensor"},
      {"torch._C", "_VariableFunctions.asarray"},
      {"torch", "from_dlpack"},
      {"torch._C", "_VariableFunctions.from_numpy"},
  }};
  return functions.at(static_cast<size_t>(constructor)).get();
}

py::object construct(Constructor constructor, py::handle data, const Arguments& arguments) {
  if (arguments.dtype && c10::isQIntType(*arguments.dtype)) {
    return hand_over(constructor, data, arguments);
  }
  const Traits traits = classify_outermost(data);
  Request request = request_for(constructor, arguments);
  if (!is_plain_eager() && (traits.kind != Kind::Tensor || constructor == Constructor::Tensor)) {
    warn_if_tracing(constructor == Constructor::Tensor ? "torch.tensor" : "torch.as_tensor");
  }
  at::Tensor result;
  if (constructor == Constructor::FromNumPy) {
    result = from_numpy(data, traits, request);
  } else if (constructor == Constructor::FromDLPack) {
    result = from_dlpack(data, traits, request, arguments.copy);
  } else if (traits.kind == Kind::Storage) {
    return hand_over(constructor, data, arguments);
  } else if (traits.kind == Kind::Tensor) {
    // Whether asarray keeps requires_grad by default depends on the version of torch.
    if (constructor == Constructor::AsArray && !arguments.requires_grad &&
        unpack_tensor(data).requires_grad()) {
      return hand_over(constructor, data, arguments);
    }
    result = tensor_from_tensor(constructor, data, request, arguments.requires_grad);
  } else {
    try {
      result = from_anything(constructor, data, traits, request, arguments.copy);
    } catch (const SymbolicValue&) {
      return hand_over(constructor, data, arguments);
    }
  }
  if (arguments.requires_grad == true && !result.requires_grad()) {
    result.set_requires_grad(true);
  }
  return wrap_tensor(std::move(result));
}

}  // namespace tde
