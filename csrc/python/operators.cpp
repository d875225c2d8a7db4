// torch.ops.torch_dlpack_ext: the same functions, as operators that take any Python object.
#include <ATen/core/jit_type.h>
#include <ATen/core/stack.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>
#include <torch/library.h>

#include "assemble/batch/pad.h"
#include "assemble/batch/stack.h"
#include "assemble/drop_in/constructors.h"
#include "assemble/outbound/copy_into.h"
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

/// The last three arguments of a batch call.
PlaceOptions place_of(c10::ArrayRef<c10::IValue> values) {
  const c10::ArrayRef<c10::IValue> last = values.slice(values.size() - 3);
  return {last[0].toOptional<c10::Device>(), last[1].toBool(), last[2].toBool()};
}

template <size_t Count>
std::array<py::object, Count> objects_of(c10::ArrayRef<c10::IValue> values, size_t first) {
  std::array<py::object, Count> objects;
  std::ranges::transform(values.slice(first, Count), objects.begin(), object_of);
  return objects;
}

void stack_kernel(const c10::OperatorHandle& op, Stack* operands) {
  run_boxed(op, *operands, [](c10::ArrayRef<c10::IValue> values) {
    const auto [permute, scale, mean, deviation, out] = objects_of<5>(values, 2);
    PlaceOptions place = place_of(values);
    // A default device arrives as if the caller had given it, and must not overrule `out`.
    place.device = out.is_none() ? place.device : std::nullopt;
    return unpack_tensor(
        stack(object_of(values[0]),
              {values[1].toOptional<ScalarType>(), {permute, scale, mean, deviation}, out, place}));
  });
}

void pad_kernel(const c10::OperatorHandle& op, Stack* operands) {
  run_boxed(op, *operands, [&](c10::ArrayRef<c10::IValue> values) {
    const auto or_else = [](const py::object& given, int otherwise) {
      return given.is_none() ? py::object(py::int_(otherwise)) : given;
    };
    const auto [rows, dim, value] = objects_of<3>(values, 0);
    const auto [length, multiple_of] = objects_of<2>(values, 4);
    const auto [permute, scale, mean, deviation] = objects_of<4>(values, 9);
    const bool with_mask = op.schema().returns().size() == 2;
    auto [batch, mask] = pad(rows, {or_else(dim, 0),
                                    or_else(value, 0),
                                    values[3].toStringRef(),
                                    length,
                                    or_else(multiple_of, 1),
                                    values[6].toBool(),
                                    with_mask,
                                    object_of(values[7]),
                                    values[8].toOptional<ScalarType>(),
                                    {permute, scale, mean, deviation},
                                    place_of(values)});
    return with_mask ? c10::IValue(std::tuple(batch, mask)) : c10::IValue(batch);
  });
}

void pack_kernel(const c10::OperatorHandle& op, Stack* operands) {
  run_boxed(op, *operands, [](c10::ArrayRef<c10::IValue> values) {
    auto [joined, offsets] = pack(object_of(values[0]), values[1].toOptional<ScalarType>(),
                                  object_of(values[2]), place_of(values));
    return c10::IValue(std::tuple(joined, offsets));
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
void define(torch::Library& library, const char* text) {
  using Key = c10::DispatchKey;
  c10::FunctionSchema schema = parse_schema(text);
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
  define<stack_kernel>(
      library,
      "stack(Any arrays, *, ScalarType? dtype=None, Any? permute=None, Any? scale=None, "
      "Any? mean=None, Any? std=None, Tensor? out=None, Device? device=None, "
      "bool pin_memory=False, bool non_blocking=False) -> Tensor");
  const std::string pad_arguments =
      "(Any rows, *, Any? dim=None, Any? value=None, str side='right', Any? length=None, "
      "Any? multiple_of=None, bool truncate=False, Any? nulls=None, ScalarType? dtype=None, "
      "Any? permute=None, Any? scale=None, Any? mean=None, Any? std=None, Device? device=None, "
      "bool pin_memory=False, bool non_blocking=False)";
  define<pad_kernel>(library, ("pad" + pad_arguments + " -> Tensor").c_str());
  define<pad_kernel>(library, ("pad_with_mask" + pad_arguments + " -> (Tensor, Tensor)").c_str());
  define<pack_kernel>(
      library,
      "pack(Any rows, *, ScalarType? dtype=None, Any? nulls=None, Device? device=None, "
      "bool pin_memory=False, bool non_blocking=False) -> (Tensor values, Tensor offsets)");
  define<copy_into_kernel>(library, "copy_into(Any dst, Any src) -> ()");
  define<is_device_type_kernel>(library, "is_device_type(Tensor tensor, str name) -> bool");
}

}  // namespace tde
