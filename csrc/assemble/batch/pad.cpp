#include "assemble/batch/pad.h"
#include "assemble/batch/build.h"
#include "assemble/batch/mask.h"
#include "assemble/batch/subclasses.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// An int or a sequence of them. If `count` is not 0, there must be that many, or one for all.
Dims read_integers(py::handle given, const char* name, size_t count = 0) {
  const auto read = [&](py::handle item) -> int64_t {
    if (PyIndex_Check(item.ptr()) == 0 || PyBool_Check(item.ptr())) {
      fail(PyExc_TypeError, "expected ", name, " to be an int or a tuple of them, but found ",
           std::string(py::repr(given)));
    }
    return std::clamp<int64_t>(
        PyNumber_AsSsize_t(steal_or_throw(PyNumber_Index(item.ptr())).ptr(), nullptr), -kMaxBytes,
        2 * kMaxBytes);
  };
  if (!PyTuple_Check(given.ptr()) && !PyList_Check(given.ptr())) {
    return Dims(std::max<size_t>(count, 1), read(given));
  }
  Dims integers;
  for (const py::handle item : py::tuple(hold(given))) {
    integers.push_back(read(item));
  }
  if (count == 0 ? integers.empty() : integers.size() != count) {
    fail(PyExc_ValueError, "expected ", name,
         count == 0 ? " to name an axis" : " to have one entry for each axis in dim",
         ", but found ", std::string(py::repr(given)));
  }
  return integers;
}

Truncation read_truncation(py::handle given) {
  if (!PyUnicode_Check(given.ptr()) && !PyBytes_Check(given.ptr())) {
    return py::bool_(hold(given)) ? Truncation::KeepStart : Truncation::None;
  }
  const bool is_left = given.equal(py::str("left"));
  if (!is_left && !given.equal(py::str("right"))) {
    fail(PyExc_ValueError, "expected truncate to be a bool, 'right' or 'left', but found ",
         std::string(py::repr(given)));
  }
  return is_left ? Truncation::KeepEnd : Truncation::KeepStart;
}

BatchShape shape_for(RowSource& rows, const PadArguments& arguments) {
  const Dims dims = read_integers(arguments.dim, "dim");
  const bool has_length = !arguments.length.is_none();
  const Dims lengths =
      has_length ? read_integers(arguments.length, "length", dims.size()) : Dims(dims.size(), -1);
  const Dims multiples = read_integers(arguments.multiple_of, "multiple_of", dims.size());
  int64_t least = 2;
  for (const int64_t dim : dims) {
    least = std::max(least, std::min(dim < 0 ? 1 - dim : 2 + dim, kMaxDims));
  }
  const int64_t ndim = find_ragged_ndim(rows, least);
  BatchShape batch(ndim, "; rows may differ only along the axes in dim");
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = dims[i] + (dims[i] < 0 ? ndim : 1);
    if (axis < 1 || axis >= ndim || batch.is_ragged(axis)) {
      fail(PyExc_ValueError, "expected dim to name different axes of a sample, which has ",
           ndim - 1, ", but found ", std::string(py::repr(arguments.dim)));
    }
    if (has_length && lengths[i] < 0) {
      fail(PyExc_ValueError, "expected length to be 0 or more, but found ", lengths[i]);
    }
    if (multiples[i] < 1) {
      fail(PyExc_ValueError, "expected multiple_of to be 1 or more, but found ", multiples[i]);
    }
    batch.make_ragged(axis, lengths[i], multiples[i], read_truncation(arguments.truncate));
  }
  return batch;
}

py::object pad_plainly(py::handle rows, const PadArguments& arguments, bool stops_at_subclass) {
  if (arguments.side != "right" && arguments.side != "left") {
    fail(PyExc_ValueError, "expected side to be 'right' or 'left', but found '", arguments.side,
         "'");
  }
  const Padding padding{{arguments.value, "value"}, arguments.side == "left"};
  if (!padding.value.is_given()) {
    fail(PyExc_TypeError, "expected value to be a number, but found None");
  }
  if (classify(rows).kind == Kind::ListOrTuple && PySequence_Fast_GET_SIZE(rows.ptr()) == 0) {
    fail(PyExc_ValueError, "expected at least one sample in rows, to give the batch its shape");
  }
  const RowOptions options{locate_in_rows,
                           /*is_ragged=*/true,  arguments.dtype,  {arguments.nulls, "nulls"},
                           arguments.transform, stops_at_subclass};
  const auto source = RowSource::read(rows, options);
  BatchShape batch = shape_for(*source, arguments);
  source->measure(batch);
  const SampleTransform transform(arguments.transform, batch.shape());
  if (const int64_t axis = transform.varying_axis(); axis >= 0 && batch.is_ragged(axis)) {
    fail(PyExc_ValueError, "expected mean and std not to vary along axis ", axis - 1,
         ", which is padded");
  }

  py::object padded = wrap_tensor(build_batch(*source, batch, padding, transform, arguments.place));
  if (!arguments.return_mask) {
    return padded;
  }
  return py::make_tuple(
      padded, wrap_tensor(make_mask(*source, batch, transform.rendering(), padding.is_left,
                                    arguments.place.from(source->home()))));
}

}  // namespace

py::object pad(py::handle rows, const PadArguments& arguments) {
  return keeping_class(rows, /*only_stacks=*/false,
                       [&](bool stops) { return pad_plainly(rows, arguments, stops); });
}

}  // namespace tde
