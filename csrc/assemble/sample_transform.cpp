#include "assemble/sample_transform.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "assemble/walk.h"
#include "runtime/torch_python.h"
#include "sources/tensor.h"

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

double read_scale(py::handle scale) {
  if (scale.is_none()) {
    return 1;
  }
  const double value = is_tensor(scale) && records_history(unpack_tensor(scale))
                           ? NAN
                           : PyFloat_AsDouble(scale.ptr());
  if (PyErr_Occurred() != nullptr) {
    py::error_already_set error;
    raise_message(PyExc_TypeError,
                  c10::str("expected scale to be one real number, but found a ", type_name(scale)),
                  &error);
  }
  return value;
}

}  // namespace

SampleTransform::SampleTransform(const TransformArguments& arguments, IntArrayRef shape)
    : arguments_(arguments) {
  rendering_.order = read_order(arguments.permute, std::ssize(shape) - 1);
  if (!arguments.normalises()) {
    return;
  }
  needs_aten_ = is_tensor(arguments.scale) && records_history(unpack_tensor(arguments.scale));
  const double scale = read_scale(arguments.scale);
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
  const auto locate = [name](IntArrayRef index) { return name + index_text(index); };
  Survey survey(Rules::Exact, ScalarType::Double, locate);
  const Dims own = find_outline(survey, term).shape;
  const int64_t skipped = std::ssize(shape) - std::ssize(own);
  for (int64_t d = 0; d < std::ssize(own); ++d) {
    if (skipped < 1 || (own[d] != 1 && own[d] != shape[skipped + d])) {
      fail(PyExc_ValueError, "expected ", name, " to broadcast against a sample of shape ",
           tuple_text(shape.slice(1)), ", before any permute, but found shape ", tuple_text(own));
    }
    if (own[d] > 1) {
      if (const int64_t before = std::exchange(rendering_.affine.axis, skipped + d);
          before >= 0 && before != skipped + d) {
        fail(PyExc_ValueError, "expected mean and std to vary along one axis at most, but ", name,
             " of shape ", tuple_text(own), " adds a second");
      }
    }
  }
  std::vector<double> values(c10::multiply_integers(own));
  RowWriter writer(ScalarType::Double, Rules::Exact);
  writer.aim({reinterpret_cast<std::byte*>(values.data()),
              own,
              row_major_strides(own, sizeof(double)),
              {ScalarType::Double}});
  survey.keeps_history = true;
  write_row(survey, term, own, writer);
  writer.flush();
  needs_aten_ |= !writer.deferred().empty();
  return writer.deferred().empty() && !values.empty() ? values : std::vector{otherwise};
}

at::Tensor SampleTransform::apply(const at::Tensor& batch, std::optional<ScalarType> dtype) const {
  static Imported transform("torch_dlpack_ext._transform", "transform");
  return unpack_tensor(transform.get()(wrap_tensor(batch), dtype ? wrap_dtype(*dtype) : py::none(),
                                       arguments_.permute, arguments_.scale, arguments_.mean,
                                       arguments_.deviation));
}

}  // namespace tde
