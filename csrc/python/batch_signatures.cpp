#include "python/batch_signatures.h"

#include "assemble/batch/pack.h"
#include "assemble/batch/pad.h"
#include "assemble/batch/stack.h"
#include "assemble/tree/as_tensors.h"
#include "assemble/tree/collator.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

struct Parameter {
  const char* name;
  const char* fallback = "None";  ///< The default, as Python spells it.
  /// The type in a schema. If it is optional, None stands for the default.
  std::string_view type = "Any?";
};

/// In the order of Arg.
constexpr std::array<Parameter, static_cast<size_t>(Arg::Count)> kParameters{{
    {"arrays"},
    {"rows"},
    {"data"},
    {"fields"},
    {"dim", "0"},
    {"value", "0"},
    {"side", "'right'", "str"},
    {"length"},
    {"multiple_of", "1"},
    {"truncate", "False"},
    {"return_mask", "False", "bool"},
    {"nulls"},
    {"categories"},
    {"precedents"},
    {"dtype", "None", "ScalarType?"},
    {"float_dtype", "None", "ScalarType?"},
    {"permute"},
    {"scale"},
    {"mean"},
    {"std"},
    {"out", "None", "Tensor?"},
    {"device", "None", "Device?"},
    {"pin_memory", "False", "bool"},
    {"non_blocking", "False", "bool"},
}};

const Parameter& parameter(Arg which) {
  return kParameters.at(static_cast<size_t>(which));
}

/// Converts an argument that may be None with `unpack`, which gives no value for a wrong type.
template <class Unpack>
auto unpack_optional(py::handle value, const char* name, Unpack unpack) -> decltype(unpack(value)) {
  auto result = value.is_none() ? std::nullopt : unpack(value);
  if (!result && !value.is_none()) {
    fail(PyExc_TypeError, "expected ", name, " to be a torch.", name, ", but found ",
         type_name(value));
  }
  return result;
}

bool flag_of(py::handle value) {
  return py::bool_(hold(value));
}

std::optional<ScalarType> dtype_of(py::handle value) {
  return unpack_optional(value, "dtype", unpack_dtype);
}

PlaceOptions place_of(const BatchArguments& given) {
  return {unpack_optional(given[Arg::Device], "device", unpack_device),
          flag_of(given[Arg::PinMemory]), flag_of(given[Arg::NonBlocking])};
}

TransformArguments transform_of(const BatchArguments& given) {
  return {given[Arg::Permute], given[Arg::Scale], given[Arg::Mean], given[Arg::Std]};
}

TreeArguments tree_of(const BatchArguments& given) {
  return {given[Arg::Fields],
          dtype_of(given[Arg::FloatDtype]),
          given[Arg::Nulls],
          given[Arg::Categories],
          place_of(given),
          PyDict_CheckExact(given[Arg::Precedents].ptr()) ? given[Arg::Precedents] : py::handle()};
}

py::object run_stack(const BatchArguments& given) {
  return stack(given[Arg::Arrays], {dtype_of(given[Arg::Dtype]), given[Arg::Nulls],
                                    transform_of(given), given[Arg::Out], place_of(given)});
}

py::object run_pad(const BatchArguments& given) {
  if (!PyUnicode_Check(given[Arg::Side].ptr())) {
    fail(PyExc_TypeError, "expected pad()'s side to be a str, but found ",
         type_name(given[Arg::Side]));
  }
  return pad(given[Arg::Rows],
             {given[Arg::Dim], given[Arg::Value], given[Arg::Side].cast<std::string_view>(),
              given[Arg::Length], given[Arg::MultipleOf], given[Arg::Truncate],
              flag_of(given[Arg::ReturnMask]), given[Arg::Nulls], dtype_of(given[Arg::Dtype]),
              transform_of(given), place_of(given)});
}

py::object run_pack(const BatchArguments& given) {
  return pack(given[Arg::Rows], dtype_of(given[Arg::Dtype]), given[Arg::Nulls], place_of(given));
}

py::object run_as_tensors(const BatchArguments& given) {
  return as_tensors(given[Arg::Data], tree_of(given));
}

py::object run_collator(const BatchArguments& given) {
  return collate_batch(given[Arg::Data], tree_of(given));
}

/// Every call ends with the same three.
std::vector<Arg> with_place(std::vector<Arg> own) {
  own.insert(own.end(), {Arg::Device, Arg::PinMemory, Arg::NonBlocking});
  return own;
}

const std::vector<Arg> kOfTrees =
    with_place({Arg::Data, Arg::Fields, Arg::FloatDtype, Arg::Nulls, Arg::Categories});
const std::vector<Arg> kOfCollators = with_place(
    {Arg::Data, Arg::Fields, Arg::FloatDtype, Arg::Nulls, Arg::Categories, Arg::Precedents});

}  // namespace

const BatchSignature kStack{"stack",
                            with_place({Arg::Arrays, Arg::Nulls, Arg::Dtype, Arg::Permute,
                                        Arg::Scale, Arg::Mean, Arg::Std, Arg::Out}),
                            run_stack};
const BatchSignature kPad{"pad",
                          with_place({Arg::Rows, Arg::Dim, Arg::Value, Arg::Side, Arg::Length,
                                      Arg::MultipleOf, Arg::Truncate, Arg::ReturnMask, Arg::Nulls,
                                      Arg::Dtype, Arg::Permute, Arg::Scale, Arg::Mean, Arg::Std}),
                          run_pad};
const BatchSignature kPack{"pack", with_place({Arg::Rows, Arg::Dtype, Arg::Nulls}), run_pack};
const BatchSignature kAsTensors{"as_tensors", kOfTrees, run_as_tensors, 2};
const BatchSignature kCollator{"_run_collator", kOfCollators, run_collator, 2};

BatchArguments::BatchArguments() {
  // The first call is made while the module loads, when no other thread can reach it.
  static const auto defaults = [] {
    decltype(values_) values;
    std::ranges::transform(kParameters, values.begin(), [](const Parameter& each) {
      return steal_or_throw(PyRun_String(each.fallback, Py_eval_input, py::dict().ptr(), nullptr))
          .release();
    });
    return values;
  }();
  values_ = defaults;
}

BatchArguments BatchSignature::bind(PyObject* const* args, Py_ssize_t count,
                                    PyObject* names) const {
  if (std::cmp_greater(count, positional)) {
    fail(PyExc_TypeError, name, "() takes at most ", positional, " positional argument",
         positional == 1 ? "" : "s", " (", count, " given)");
  }
  BatchArguments arguments;
  bool has_first = count > 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    arguments[parameters[i]] = args[i];
  }
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    const py::handle keyword = PyTuple_GET_ITEM(names, i);
    const auto text = keyword.cast<std::string_view>();
    const auto found = std::ranges::find_if(parameters, [&](Arg each) {
      return parameter(each).name[0] == *text.data() && parameter(each).name == text;
    });
    if (found == parameters.end() || found < parameters.begin() + count) {
      fail(PyExc_TypeError, name, "() got ",
           found == parameters.end() ? "an unexpected keyword" : "multiple values for",
           " argument ", std::string(py::repr(keyword)));
    }
    has_first |= found == parameters.begin();
    arguments[*found] = args[count + i];
  }
  if (!has_first) {
    fail(PyExc_TypeError, name, "() missing required argument '", parameter(parameters[0]).name,
         "'");
  }
  return arguments;
}

std::string BatchSignature::text() const {
  std::string text = c10::str(name, "(", parameter(parameters[0]).name);
  for (size_t i = 1; i < parameters.size(); ++i) {
    const Parameter& each = parameter(parameters[i]);
    text += c10::str(i == positional ? ", *, " : ", ", each.name, "=", each.fallback);
  }
  return text + ")\n--\n\n";
}

std::string BatchSignature::schema() const {
  std::string text = c10::str("(Any ", parameter(parameters[0]).name, ", *");
  for (const Arg which : c10::ArrayRef(parameters).slice(1)) {
    if (const Parameter& each = parameter(which); which != Arg::ReturnMask) {
      text += c10::str(", ", each.type, " ", each.name, "=",
                       each.type.ends_with('?') ? "None" : each.fallback);
    }
  }
  return text + ")";
}

}  // namespace tde
