#include "sources/tables/pandas.h"

#include "runtime/upcalls.h"
#include "sources/protocols/array_method.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/protocols.h"
#include "sources/tables/columnar.h"
#include "sources/tables/matrix.h"
#include "sources/tables/stored_column.h"

namespace tde {
namespace {

/// A Series over a numeric ndarray has no nulls, and its __array__ would only wrap that ndarray.
Reading read_plain_series(py::handle object) {
  static Imported series_class("pandas", "Series");
  static PyObject* const values_name = intern("_values");
  Reading reading;
  if (py::type::handle_of(object).is(series_class.get())) {
    const py::object values = optional_attribute(object, values_name);
    if (values && classify(values).kind == Kind::NdArray &&
        view_ndarray(values, reading.view.emplace())) {
      reading.view->protocol = Protocol::ArrayMethod;
      reading.yields = Yields::OwnScalars;
      return reading;
    }
  }
  return {};
}

Reading refuse_unfit(py::handle unfit, Attempt& attempt) {
  const auto label = unfit.attr("label").cast<std::string>();
  if (const auto nulls = unfit.attr("nulls").cast<int64_t>(); nulls > 0) {
    raise_nulls(nulls, label);
  }
  return {attempt.unsupported(
      c10::str("the ", std::string(py::str(unfit.attr("dtype"))), " values in column ", label),
      "drop the column or convert it to numbers first, or call as_tensors() for a tensor for each "
      "column")};
}

}  // namespace

Reading read_pandas(py::handle object, const Traits& traits, Attempt& attempt) {
  if (!traits.type_offers(Offer::ArrayMethod)) {
    return try_protocols(object, traits, attempt);
  }
  Reading reading = read_plain_series(object);
  const bool fills_nulls = attempt.request.fills_nulls;
  if (reading.view) {
    return fills_nulls && has_nan(*reading.view) ? read_as_columns(object, traits, attempt)
                                                 : std::move(reading);
  }
  const py::object answer =
      upcall::pandas_as_array(object, attempt.rules == Rules::Batch, fills_nulls);
  const py::handle form = py::type::handle_of(answer);
  if (form.is(upcall::unfit_class.get())) {
    return attempt.rules == Rules::Batch ? read_as_columns(object, traits, attempt)
                                         : refuse_unfit(answer, attempt);
  }

  if (form.is(upcall::items_class.get())) {
    return {std::nullopt, answer.attr("rows"), Yields::NoRows};
  }
  if (form.is(upcall::blocks_class.get())) {
    reading.view = to_matrix(table_of_blocks(answer), Protocol::ArrayMethod);
    reading.view->provenance = Provenance::Uncertain;
    return reading;
  }
  if (!answer.is(object) && attempt.rules == Rules::Batch) {
    reading = read_array(answer, classify(answer), attempt);
    reading.yields = Yields::NoRows;
    return reading;
  }
  if (!answer.is(object)) {
    // Reading the Arrow storage raises for the nulls inside its lists, which pandas does not see.
    Attempt as_arrow;
    read_array(answer, classify(answer), as_arrow);
  }
  return read_array_method(object, attempt);
}

}  // namespace tde
