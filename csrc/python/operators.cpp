// torch.ops.torch_dlpack_ext: the same functions, as operators that take any Python object.
#include <ATen/core/jit_type.h>
#include <ATen/core/stack.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include "assemble/drop_in/constructors.h"
#include "assemble/outbound/copy_into.h"
#include "python/batch_signatures.h"
#include "python/bindings.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

using torch::jit::Stack;

/// A schema string cannot name PyObject, and Any rejects most objects. So one stands for the other.
c10::FunctionSchema parse_schema(const char* text) {
  const c10::FunctionSchema schema = torch::jit::parseSchema(text);
  std::vector<c10::Argument> arguments;
  for (const c10::Argument& argument : schema.arguments()) {
    const auto optional = argument.type()->cast<c10::OptionalType>();
    const c10::TypePtr object = c10::PyObjectType::get();
    const bool is_any =
        (optional ? optional->getElementType() : argument.type())->kind() == c10::TypeKind::AnyType;
    arguments.push_back(
        !is_any ? argument
                : argument.cloneWithType(optional ? c10::OptionalType::create(object) : object));
  }
  c10::FunctionSchema result = schema.cloneWithArguments(std::move(arguments));
  result.setAliasAnalysis(c10::AliasAnalysisKind::CONSERVATIVE);
  return result;
}

/// Runs `body` on the operator's arguments with the GIL held, and pushes its result, or each of a
/// tuple of results.
void run_boxed(const c10::OperatorHandle& op, Stack& stack,
               c10::function_ref<c10::IValue(c10::ArrayRef<c10::IValue>)> body) {
  const py::gil_scoped_acquire gil;
  const size_t count = op.schema().arguments().size();
  c10::IValue result;
  enter_from_pybind([&] {
    result = body(torch::jit::last(stack, count));
    return py::none();
  });
  torch::jit::drop(stack, count);
  if (result.isTuple()) {
    std::ranges::copy(result.toTupleRef().elements(), std::back_inserter(stack));
  } else if (!op.schema().returns().empty()) {
    stack.push_back(std::move(result));
  }
}

py::object object_of(const c10::IValue& value) {
  if (value.isNone()) {
    return py::none();
  }
  return value.isTensor() ? wrap_tensor(value.toTensor()) : hold(value.toPyObject());
}

template <Constructor Which>
void constructor_kernel(const c10::OperatorHandle& op, Stack* stack) {
  run_boxed(op, *stack, [&](c10::ArrayRef<c10::IValue> values) {
    Arguments arguments;
    for (size_t i = 1; i < values.size(); ++i) {
      const std::string& name = op.schema().arguments()[i].name();
      if (name == "dtype") {
        arguments.dtype = values[i].toOptional<ScalarType>();
      } else if (name == "device") {
        arguments.device = values[i].toOptional<c10::Device>();
      } else if (name == "copy") {
        arguments.copy = values[i].toOptional<bool>();
      } else if (name == "requires_grad") {
        arguments.requires_grad = values[i].toOptional<bool>();
      } else {
        arguments.pin_memory = values[i].toBool();
      }
    }
    return unpack_tensor(construct(Which, object_of(values[0]), arguments));
  });
}

void copy_into_kernel(const c10::OperatorHandle& op, Stack* stack) {
  run_boxed(op, *stack, [](c10::ArrayRef<c10::IValue> values) {
    copy_into(object_of(values[0]), object_of(values[1]));
    return c10::IValue();
  });
}

/// The Python object for an argument that is not None. A dtype has arrived as a plain integer.
py::object object_of(const c10::IValue& value, Arg which) {
  return which == Arg::Dtype ? wrap_dtype(value.toScalarType())
         : value.isDevice()  ? wrap_device(value.toDevice())
         : value.isBool()    ? py::object(py::bool_(value.toBool()))
         : value.isString()  ? py::object(py::str(value.toStringRef()))
                             : object_of(value);
}

template <const BatchSignature& Signature>
void batch_kernel(const c10::OperatorHandle& op, Stack* stack) {
  run_boxed(op, *stack, [&](c10::ArrayRef<c10::IValue> values) {
    const bool has_pair = op.schema().returns().size() == 2;
    BatchArguments given;
    std::vector<py::object> objects;
    const c10::IValue* value = values.begin();
    for (const Arg which : Signature.parameters) {
      if (which == Arg::ReturnMask) {
        given[which] = has_pair ? Py_True : Py_False;
      } else if (const c10::IValue& each = *value++; !each.isNone()) {
        if (const py::handle object = objects.emplace_back(object_of(each, which));
            !object.is_none()) {
          given[which] = object;
        }
      }
    }
    // A default device arrives as if the caller had given it, and must not overrule `out`.
    given[Arg::Device] = given[Arg::Out].is_none() ? given[Arg::Device] : Py_None;
    const py::object result = Signature.run(given);
    const auto item = [&](int i) { return unpack_tensor(PyTuple_GET_ITEM(result.ptr(), i)); };
    return has_pair ? c10::IValue(std::tuple(item(0), item(1)))
                    : c10::IValue(unpack_tensor(result));
  });
}

void is_device_type_kernel(const c10::OperatorHandle& op, Stack* stack) {
  run_boxed(op, *stack, [](c10::ArrayRef<c10::IValue> values) {
    // A subclass that passed this call on has turned its overrides off, but the answer is in them.
    const auto state = at::impl::PythonTorchFunctionTLS::get_disabled_state();
    const TorchFunctionState overrides(state == at::impl::SUBCLASSES_DISABLED ? at::impl::ENABLED
                                                                              : state);
    return is_device_type(object_of(values[0]), values[1].toStringRef());
  });
}

/// No mode or transform can do anything with a Python object. So the kernel runs ahead of them all,
/// and they see the ATen operators that it calls.
template <c10::BoxedKernel::BoxedKernelFunction* Kernel>
void define(torch::Library& library, const std::string& text) {
  using Key = c10::DispatchKey;
  c10::FunctionSchema schema = parse_schema(text.c_str());
  const std::string name = schema.name();
  library.def(std::move(schema));
  for (const Key key : {Key::CompositeImplicitAutograd, Key::PythonDispatcher, Key::PreDispatch,
                        Key::FuncTorchDynamicLayerFrontMode, Key::PythonTLSSnapshot, Key::Tracer,
                        Key::Functionalize, Key::Python}) {
    library.impl(name.c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<Kernel>()));
  }
}

}  // namespace

void register_operators() {
  auto& library = *new torch::Library(torch::Library::DEF, "torch_dlpack_ext", std::nullopt,
                                      __FILE__, __LINE__);
  define<constructor_kernel<Constructor::Tensor>>(
      library,
      "tensor(Any data, *, ScalarType? dtype=None, Device? device=None, bool requires_grad=False, "
      "bool pin_memory=False) -> Tensor");
  define<constructor_kernel<Constructor::AsTensor>>(
      library, "as_tensor(Any data, *, ScalarType? dtype=None, Device? device=None) -> Tensor");
  define<constructor_kernel<Constructor::AsArray>>(
      library,
      "asarray(Any obj, *, ScalarType? dtype=None, Device? device=None, bool? copy=None, "
      "bool? requires_grad=None) -> Tensor");
  define<constructor_kernel<Constructor::FromDLPack>>(
      library, "from_dlpack(Any ext_tensor, *, Device? device=None, bool? copy=None) -> Tensor");
  define<batch_kernel<kStack>>(library, "stack" + kStack.schema() + " -> Tensor");
  define<batch_kernel<kPad>>(library, "pad" + kPad.schema() + " -> Tensor");
  define<batch_kernel<kPad>>(library, "pad_with_mask" + kPad.schema() + " -> (Tensor, Tensor)");
  define<batch_kernel<kPack>>(library,
                              "pack" + kPack.schema() + " -> (Tensor values, Tensor offsets)");
  define<copy_into_kernel>(library, "copy_into(Any dst, Any src) -> ()");
  define<is_device_type_kernel>(library, "is_device_type(Tensor tensor, str name) -> bool");
}

}  // namespace tde
