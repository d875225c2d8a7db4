#include "sources/pandas.h"

#include "sources/array_method.h"
#include "sources/matrix.h"
#include "sources/numpy.h"
#include "sources/pandas_blocks.h"
#include "sources/protocols.h"

namespace tde {
namespace {

bool is_numpy_dtype(py::handle dtype) {
  static Imported numpy_dtype("numpy", "dtype");
  return py::isinstance(dtype, numpy_dtype.get());
}

/// A Series, an Index or an extension array. `label` names a DataFrame's column.
Reading read_column(py::handle column, const std::string& label, Attempt& attempt) {
  static PyObject* const dtype_name = intern("dtype");
  static Imported sparse_dtype("pandas", "SparseDtype");
  static Imported categorical_dtype("pandas", "CategoricalDtype");
  static Imported missing("pandas", "NA");
  const py::object dtype = optional_attribute(column, dtype_name);
  int64_t nulls = 0;
  // What is missing from a sparse or categorical column is NaN, which is a value.
  if (dtype && !is_numpy_dtype(dtype) && !py::isinstance(dtype, sparse_dtype.get()) &&
      !py::isinstance(dtype, categorical_dtype.get())) {
    nulls = column.attr("isna")().attr("sum")().cast<int64_t>();
  }
  if (nulls == 0 && dtype && py::hasattr(dtype, "pyarrow_dtype") &&
      py::str("O").equal(py::object(dtype.attr("kind"))) && label.empty()) {
    // isna() does not see inside lists or dictionaries. Reading them as Arrow raises for such
    // nulls.
    const py::object chunks = arrow_storage_of_pandas(column);
    Attempt as_arrow;
    read_array(chunks, classify(chunks), as_arrow);
  }
  Reading reading = nulls == 0 ? read_array_method(column, attempt) : Reading{};
  if (reading.items && PyList_Check(reading.items.ptr())) {
    for (const py::handle item : reading.items) {
      nulls += item.is_none() || item.is(missing.get()) ? 1 : 0;
    }
  }
  if (nulls > 0) {
    raise_nulls(nulls, label);
  }
  return reading;
}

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

bool are_one_numeric_dtype(const py::list& dtypes) {
  return std::all_of(dtypes.begin(), dtypes.end(), [&](py::handle dtype) {
    return is_numpy_dtype(dtype) && dtype.equal(dtypes[0]) &&
           std::string_view("biufc").find(dtype.attr("kind").cast<char>()) !=
               std::string_view::npos;
  });
}

/// A DataFrame as a table of one chunk, which grows from left to right.
class TableBuilder {
 public:
  explicit TableBuilder(int64_t rows) : rows_(rows) {
    table_.form = Column::Form::Struct;
    table_.chunks.push_back({.length = rows});
  }

  /// False, with the reason in `attempt`, if the column does not hold numbers.
  bool add_series(py::handle name, py::handle series, Attempt& attempt) {
    const std::string label = py::repr(name);
    std::optional<ArrayView> view = read_column(series, label, attempt).view;
    if (!view || view->shape != Dims{rows_}) {
      const std::string dtype = py::str(series.attr("dtype"));
      attempt.unsupported(c10::str("the ", dtype, " values in column ", label),
                          "drop the column or convert it to numbers first, or call as_tensors() "
                          "for a tensor for each column");
      return false;
    }
    add(view->data, view->element, view->strides[0]).name = py::str(name);
    owners_->push_back(std::move(view->owner));
    return true;
  }

  /// `values` has a row for each column, of which `count` are added, starting at `first`.
  void add_run(const Block& values, int64_t first, int64_t count) {
    Column& column =
        add(values.data + first * values.strides[0], values.element, values.strides[1]);
    column.repeats = count;
    column.repeat_stride = values.strides[0];
  }

  void reserve(size_t children) { table_.children.reserve(children); }
  void keep(py::object owner) { owners_->emplace_back(std::move(owner)); }
  OwnedColumn finish() && { return {std::move(table_), Owner(std::move(owners_))}; }

 private:
  Column& add(const std::byte* data, Element element, int64_t stride) {
    Column& column = table_.children.emplace_back();
    column.form = Column::Form::Numbers;
    column.element = element;
    column.stride = stride;
    column.chunks.push_back({.data = data, .length = rows_});
    return column;
  }

  int64_t rows_;
  Column table_;
  std::unique_ptr<std::vector<Owner>> owners_ = std::make_unique<std::vector<Owner>>();
};

std::optional<OwnedColumn> read_by_series(py::handle frame, Attempt& attempt) {
  TableBuilder table(static_cast<int64_t>(py::len(frame)));
  for (const py::handle pair : frame.attr("infer_objects")().attr("items")()) {
    if (!table.add_series(py::object(pair[py::int_(0)]), py::object(pair[py::int_(1)]), attempt)) {
      return std::nullopt;
    }
  }
  return std::move(table).finish();
}

/// Only the columns that are not stored as plain numbers cost a Series each.
std::optional<OwnedColumn> read_by_blocks(py::handle frame, const FrameBlocks& blocks,
                                          Attempt& attempt) {
  const auto rows = static_cast<int64_t>(py::len(frame));
  const std::optional<std::vector<FrameBlocks::Run>> runs = blocks.runs();
  if (!runs) {
    return read_by_series(frame, attempt);
  }
  TableBuilder table(rows);
  table.reserve(runs->size());
  table.keep(blocks.arrays());
  int64_t position = 0;
  for (const FrameBlocks::Run& run : *runs) {
    if (const std::optional<Block> values = blocks.numbers_of(run, rows)) {
      table.add_run(*values, run.first, run.count);
    } else {
      for (int64_t at = position; at < position + run.count; ++at) {
        const py::object series = frame.attr("_ixs")(at, 1);
        const bool has_objects = py::str(series.attr("dtype").attr("kind")).equal(py::str("O"));
        if (!table.add_series(series.attr("name"),
                              has_objects ? series.attr("infer_objects")() : series, attempt)) {
          return std::nullopt;
        }
      }
    }
    position += run.count;
  }
  return std::move(table).finish();
}

Reading read_frame(py::handle frame, Attempt& attempt) {
  const std::optional<FrameBlocks> blocks = FrameBlocks::of(frame);
  Reading reading;
  if (are_one_numeric_dtype(blocks ? blocks->dtypes()
                                   : py::list(frame.attr("dtypes").attr("tolist")()))) {
    reading = read_array_method(frame, attempt);
  } else if (std::optional<OwnedColumn> table = blocks ? read_by_blocks(frame, *blocks, attempt)
                                                       : read_by_series(frame, attempt)) {
    reading.view = to_matrix(std::move(*table), Protocol::ArrayMethod);
    reading.view->provenance = Provenance::Uncertain;
  }
  return reading;
}

}  // namespace

py::object arrow_storage_of_pandas(py::handle column) {
  static PyObject* const dtype_name = intern("dtype");
  const py::object dtype = optional_attribute(column, dtype_name);
  if (!dtype || !py::hasattr(dtype, "pyarrow_dtype")) {
    return {};
  }
  return py::getattr(column, "array", column).attr("__arrow_array__")();
}

Reading read_pandas(py::handle object, const Traits& traits, Attempt& attempt) {
  static Imported frame_class("pandas", "DataFrame");
  if (!traits.type_offers(Offer::ArrayMethod)) {
    return try_protocols(object, traits, attempt);
  }
  Reading reading = read_plain_series(object);
  if (!reading.view) {
    reading = py::isinstance(object, frame_class.get()) ? read_frame(object, attempt)
                                                        : read_column(object, "", attempt);
  }
  return reading;
}

}  // namespace tde
