#include "assemble/batch/sample_transform.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "assemble/nested/walk.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// The batch's axes in the result's order, or none if that is the order that they are in.
Dims read_order(py::handle permute, int64_t sample_ndim) {
  if (permute.is_none()) {
    return {};
  }
  const auto refuse = [&](PyObject* error) {
    fail(error, "expected permute to name each of a sample's ", sample_ndim,
         " axes once, but found ", std::string(py::repr(permute)));
  };
  if (PySequence_Check(permute.ptr()) == 0) {
    refuse(PyExc_TypeError);
  }
  Dims order{0};
  for (const py::handle item : py::tuple(hold(permute))) {
    if (PyIndex_Check(item.ptr()) == 0) {
      refuse(PyExc_TypeError);
    }
    const int64_t axis =
        PyNumber_AsSsize_t(steal_or_throw(PyNumber_Index(item.ptr())).ptr(), nullptr);
    order.push_back(axis < -sample_ndim || axis >= sample_ndim
                        ? -1
                        : 1 + (axis < 0 ? axis + sample_ndim : axis));
  }
  Dims plain(sample_ndim + 1);
  std::iota(plain.begin(), plain.end(), 0);
  if (!std::ranges::is_permutation(order, plain)) {
    refuse(PyExc_ValueError);
  }
  return order == plain ? Dims() : order;
}

/// For a list with a value for each channel, of samples whose channels come first.
std::string advice_on_channels(const char* name, IntArrayRef own, IntArrayRef sample) {
  if (own.size() != 1 || sample.size() < 2 || own[0] != sample[0]) {
    return "";
  }
  Dims shape(sample.size(), 1);
  shape[0] = own[0];
  return c10::str("; for channels that come first, give it the shape ", tuple_text(shape),
                  ", as torch.tensor(", name, ").view", tuple_text(shape), " does");
}

/// The shape of `scale`, `mean` or `std`, and its values unless only ATen can read them.
struct Term {
  Dims shape;
  std::vector<double> values;
  bool needs_aten = false;
};

/// `check` is given the shape before any value is read.
Term read_values(py::handle given, const char* name, c10::function_ref<void(IntArrayRef)> check) {
  const auto locate = [name](IntArrayRef index) { return name + index_text(index); };
  WalkContext context(Rules::Exact, ScalarType::Double, locate);
  const DiscoveredShape found = discover_shape(context, given);
  check(found.shape);
  Term term{found.shape, {}, found.device && found.device->is_meta()};
  if (term.needs_aten) {
    return term;
  }
  term.values.resize(c10::multiply_integers(term.shape));
  const auto read = [&](bool keeps_history) {
    RowWriter writer(ScalarType::Double, Rules::Exact);
    writer.aim({reinterpret_cast<std::byte*>(term.values.data()),
                term.shape,
                row_major_strides(term.shape, sizeof(double)),
                {ScalarType::Double}});
    context.tensors.keeps_history = keeps_history;
    write_row(context, given, term.shape, writer);
    writer.flush();
    return writer.deferred().empty();
  };
  term.needs_aten = !read(/*keeps_history=*/true);
  if (term.needs_aten && !read(/*keeps_history=*/false)) {  // Its values can still be checked.
    term.values.clear();
  }
  return term;
}

}  // namespace

void TransformArguments::prepare(DtypeInference& dtype) const {
  if (!normalises()) {
    return;
  }
  if (dtype.is_given() && !c10::isFloatingType(dtype.type()) && !c10::isComplexType(dtype.type())) {
    fail(PyExc_TypeError,
         "expected a floating dtype for the result of scale, mean or std, but found ",
         dtype_name(dtype.type()));
  }
  dtype.want_floats();
}

SampleTransform::SampleTransform(const TransformArguments& arguments, IntArrayRef shape)
    : arguments_(arguments) {
  rendering_.order = read_order(arguments.permute, std::ssize(shape) - 1);
  if (!arguments.normalises()) {
    return;
  }
  double scale = 1;
  if (!arguments.scale.is_none()) {
    const Term term = read_values(arguments.scale, "scale", [](IntArrayRef own) {
      if (std::ranges::any_of(own, [](int64_t extent) { return extent != 1; })) {
        fail(PyExc_TypeError, "expected scale to be one real number, but found shape ",
             tuple_text(own));
      }
    });
    needs_aten_ = term.needs_aten;
    scale = needs_aten_ ? 1 : term.values.front();
  }
  const std::vector<double> mean = read_term(arguments.mean, "mean", 0, shape);
  const std::vector<double> deviation = read_term(arguments.deviation, "std", 1, shape);
  if (const auto zero = std::ranges::find(deviation, 0); zero != deviation.end()) {
    fail(PyExc_ValueError, "expected std to have no zero, but found one at position ",
         zero - deviation.begin());
  }
  if (!needs_aten_) {
    rendering_.affine.coefficients = &coefficients_.emplace(scale, mean, deviation);
  }
}

std::vector<double> SampleTransform::read_term(py::handle term, const char* name, double otherwise,
                                               IntArrayRef shape) {
  if (term.is_none()) {
    return {otherwise};
  }
  Term read = read_values(term, name, [&](IntArrayRef own) {
    const int64_t skipped = std::ssize(shape) - std::ssize(own);
    for (int64_t d = 0; d < std::ssize(own); ++d) {
      if (skipped < 1 || (own[d] != 1 && own[d] != shape[skipped + d])) {
        fail(PyExc_ValueError, "expected ", name, " to broadcast against a sample of shape ",
             tuple_text(shape.slice(1)), ", before any permute, but found shape ", tuple_text(own),
             advice_on_channels(name, own, shape.slice(1)));
      }
      if (own[d] > 1) {
        if (const int64_t before = std::exchange(rendering_.affine.axis, skipped + d);
            before >= 0 && before != skipped + d) {
          fail(PyExc_ValueError, "expected mean and std to vary along one axis at most, but ", name,
               " of shape ", tuple_text(own), " adds a second");
        }
      }
    }
  });
  needs_aten_ |= read.needs_aten;
  return read.values.empty() ? std::vector{otherwise} : std::move(read.values);
}

}  // namespace tde
