#include "sources/dataset/dataset.h"

#include "core/memory/placement.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/arrow/import.h"
#include "sources/dataset/file_watch.h"
#include "sources/dataset/packed_column.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

#include <pybind11/stl.h>

namespace tde {
namespace {

// The positions in the named tuples of _dataset/forms.py.
enum RowsPart : uint8_t { kSource, kRows };
enum ArrayPart : uint8_t { kArrayItself, kMapping, kFileSize, kNanIsMissing, kArrayWatch };
enum FieldsPart : uint8_t {
  kModel,
  kFieldKeys,
  kFieldDatasets,
  kStructs,
  kGaps,
  kIsWrapped,
  kShells
};
enum WrappedPart : uint8_t { kSamples, kColumn, kHolder, kSampleType, kMembers };
enum ParsedPart : uint8_t { kParsedCapsule, kOrigin, kParsedWatch };

struct ParsedColumn {
  OwnedColumn source;
  ChunkStarts starts;
};

constexpr const char* kSelectionName = "torch_dlpack_ext.selection";
constexpr const char* kWatchName = "torch_dlpack_ext.watch";
constexpr const char* kParsedName = "torch_dlpack_ext.column";

PyObject* source_attribute() {
  static PyObject* const name = intern("_source");
  return name;
}

PyObject* rows_attribute() {
  static PyObject* const name = intern("_rows");
  return name;
}

bool has_form(py::handle source, Imported& form) {
  return py::type::handle_of(source).is(form.get());
}

py::handle part_of(py::handle source, int64_t position) {
  return PyTuple_GET_ITEM(source.ptr(), position);
}

[[noreturn]] void refuse_shrunk(const std::string& how) {
  fail(PyExc_RuntimeError, "the source of this Dataset has shrunk: ", how, "; make a new Dataset");
}

/// A view of the mmap that an ndarray lies in. While that lives, the mmap cannot be closed.
py::object lock_mapping(py::handle mapping, int64_t file_size) {
  static PyObject* const size = intern("size");
  PyObject* const view = PyMemoryView_FromObject(mapping.ptr());
  if (view == nullptr) {
    py::error_already_set cause;
    raise_message(PyExc_ValueError, "the memory map of this Dataset has been closed", &cause);
  }
  py::object lock = steal_or_throw(view);
  if (file_size > 0) {
    const auto now = steal_or_throw(PyObject_CallMethodNoArgs(mapping.ptr(), size)).cast<int64_t>();
    if (now < file_size) {
      refuse_shrunk(c10::str("its file had ", file_size, " bytes, and now has ", now));
    }
  }
  return lock;
}

/// For a dense tensor, or an ndarray of any dtype.
uintptr_t address_of_array(py::handle array) {
  return classify(array).kind == Kind::Tensor
             ? reinterpret_cast<uintptr_t>(unpack_tensor(array).const_data_ptr())
             : array.attr("__array_interface__")["data"][py::int_(0)].cast<uintptr_t>();
}

void require_inside(const Block& array, py::handle lock) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(lock.ptr());
  const auto start =
      reinterpret_cast<intptr_t>(array.data) - reinterpret_cast<intptr_t>(buffer.buf);
  if (const Span span = span_of(array);
      !array.empty() && (start + span.low < 0 || start + span.high > buffer.len)) {
    refuse_shrunk("its memory map has been resized");
  }
}

/// Whether a request depends on how each sample held its numbers, in a way that the column of a
/// Wrapped form does not show. A tuple is one category. And each sample is normalised in the width
/// that its own type needs, which for Python's bools is a double's.
bool needs_samples(py::handle wrapped, const PickedRows& picked, const ValueRequest& request) {
  const py::handle holder = part_of(wrapped, kHolder);
  if (picked.taken || holder.is_none()) {
    return !picked.taken && (request.normalises || request.finds_categories);
  }
  const Element& stored =
      picked.array ? picked.array->view.element : picked.column->column.leaf().element;
  return request.normalises && stored.type == ScalarType::Bool && holder.equal(py::str("python"));
}

}  // namespace

py::object wrap_selection(Selection selection) {
  return capsule_of(std::move(selection), kSelectionName);
}

const Selection& unwrap_selection(py::handle capsule) {
  return inside_capsule<Selection>(capsule, kSelectionName);
}

py::object watch_files(py::handle source, bool may_close) {
  std::optional<FileWatch> watch =
      has_form(source, upcall::parsed_form)
          ? FileWatch::of(inside_capsule<ParsedColumn>(part_of(source, kParsedCapsule), kParsedName)
                              .source.column,
                          may_close)
          : FileWatch::of(std::vector{address_of_array(part_of(source, kArrayItself))}, may_close);
  return watch ? capsule_of(std::move(*watch), kWatchName) : py::none();
}

py::object check_for_column(py::handle column) {
  ChunkAddresses chunks = addresses_of_chunks(column, classify(column));
  std::optional<FileWatch> watch = FileWatch::of(chunks.addresses, /*may_close=*/true);
  if (!watch) {
    return py::none();
  }
  return py::cpp_function(
      [watch = std::move(*watch), starts = std::move(chunks.starts)](std::vector<int64_t> rows) {
        watch.require_intact({starts.back(), std::move(rows)}, starts);
      });
}

Dataset Dataset::of_column(OwnedColumn column, py::handle origin) {
  const int64_t rows = column.column.rows();
  ChunkStarts starts = chunk_starts_of(column.column);
  return {upcall::parsed_form(
              capsule_of(ParsedColumn{std::move(column), std::move(starts)}, kParsedName), origin),
          wrap_selection({rows, 0, 1, rows})};
}

Dataset::Dataset(py::handle source, py::handle rows)
    : source_(hold(source)), capsule_(hold(rows)), selection_(&unwrap_selection(rows)) {}

std::optional<Dataset> Dataset::of_checked(py::handle object, const Library& library) {
  if (library.to_dataset != nullptr) {
    const py::object opened = (*library.to_dataset)(object);
    return of(opened, classify(opened));
  }
  py::object source = object.attr(source_attribute());
  if (source.is_none()) {
    source = object.attr("_source_if_unchanged")();
  }
  return source.is_none()
             ? std::nullopt
             : std::optional(Dataset(source, py::object(object.attr(rows_attribute()))));
}

Dataset Dataset::select(Selection positions) const {
  return {source_, wrap_selection(selection_->then(std::move(positions)))};
}

py::object Dataset::wrap() const {
  auto* const type = reinterpret_cast<PyTypeObject*>(upcall::dataset_class.get().ptr());
  py::object object = steal_or_throw(type->tp_alloc(type, 0));
  py::setattr(object, source_attribute(), source_);
  py::setattr(object, rows_attribute(), capsule_);
  return object;
}

bool Dataset::is_wrapped() const {
  return has_fields() ? part_of(source_, kIsWrapped).is(py::bool_(true))
                      : has_form(source_, upcall::wrapped_form);
}

bool Dataset::has_wrapped_column() const {
  return has_form(source_, upcall::wrapped_form) && !part_of(source_, kColumn).is_none();
}

bool Dataset::holds_objects() const {
  return has_form(source_, upcall::wrapped_form) && !has_wrapped_column() &&
         part_of(source_, kHolder).equal(py::str("objects"));
}

std::optional<Dataset> Dataset::members() const {
  const bool has_members =
      has_form(source_, upcall::wrapped_form) && !part_of(source_, kMembers).is_none();
  return has_members ? std::optional(Dataset(part_of(source_, kMembers), capsule_)) : std::nullopt;
}

py::list Dataset::wrapped_samples() const {
  return py::list(read_form(part_of(source_, kSamples)).taken);
}

bool Dataset::has_fields() const {
  return has_form(source_, upcall::fields_form);
}

py::handle Dataset::model() const {
  return part_of(source_, kModel);
}

py::handle Dataset::model_of_row(int64_t row) const {
  const py::handle shells = part_of(source_, kShells);
  return shells.is_none() ? model() : part_of(shells, (*selection_)[row]);
}

py::handle Dataset::gaps() const {
  return part_of(source_, kGaps);
}

bool Dataset::has_names() const {
  return !PyTuple_Check(model().ptr()) && !PyList_Check(model().ptr());
}

int64_t Dataset::field_count() const {
  return PyTuple_GET_SIZE(part_of(source_, kFieldDatasets).ptr());
}

py::handle Dataset::key(int64_t i) const {
  return PyTuple_GET_ITEM(part_of(source_, kFieldKeys).ptr(), i);
}

Dataset Dataset::field(int64_t i) const {
  const py::handle column = PyTuple_GET_ITEM(part_of(source_, kFieldDatasets).ptr(), i);
  const Dataset whole(part_of(column, kSource), part_of(column, kRows));
  return whole.rows().is_whole() ? Dataset(whole.source_, capsule_) : whole.select(rows());
}

py::object Dataset::indices_of(const Selection& rows) {
  const std::vector<int64_t>& numbers = rows.rows();
  at::Tensor tensor = Placement().allocate(rows.count(), ScalarType::Long);
  std::ranges::copy(numbers, tensor.mutable_data_ptr<int64_t>());
  return wrap_tensor(Placement().deliver(std::move(tensor)));
}

PickedRows Dataset::read_array(py::handle form) const {
  const py::handle array = part_of(form, kArrayItself);
  const py::handle mapping = part_of(form, kMapping);
  const Traits traits = classify(array);
  const py::object lock = mapping.is_none()
                              ? py::object()
                              : lock_mapping(mapping, part_of(form, kFileSize).cast<int64_t>());
  ArrayView view;
  bool is_readable = false;
  if (traits.kind == Kind::NdArray) {
    is_readable = !traits.library->has_mask && view_ndarray(array, view);
  } else if (is_plain_tensor(array) && !records_history(unpack_tensor(array))) {
    view = view_tensor(unpack_tensor(array));
    is_readable = true;
  }
  const int64_t length = !is_readable       ? array.attr("shape")[py::int_(0)].cast<int64_t>()
                         : view.ndim() == 0 ? 0
                                            : view.shape[0];
  if (length < rows().source_rows() || (is_readable && view.ndim() == 0)) {
    refuse_shrunk(c10::str("it had ", rows().source_rows(), " rows, and now has ", length));
  }
  if (const py::handle watch = part_of(form, kArrayWatch); !watch.is_none()) {
    inside_capsule<FileWatch>(watch, kWatchName)
        .require_intact(is_readable ? reinterpret_cast<uintptr_t>(view.data)
                                    : address_of_array(array));
  }
  if (!is_readable) {
    return {.taken = upcall::take_rows(array, indices_of(rows()))};
  }
  if (lock) {
    require_inside(view, lock);
    view.owner = Owner(py::object(py::make_tuple(array, lock)));
  }
  return {.array = PickedArray{std::move(view), selection_, Owner(capsule_)}};
}

OwnedColumn Dataset::pick_from(const Column& column, const ChunkStarts& starts) const {
  auto [picks, places] = rows().pick_from(column, starts);
  using Held = std::pair<Dataset, std::shared_ptr<const void>>;
  return {std::move(picks), Owner(std::make_unique<Held>(*this, std::move(places)))};
}

PickedRows Dataset::read_form(py::handle form) const {
  if (has_form(form, upcall::array_form)) {
    return read_array(form);
  }
  if (has_form(form, upcall::parsed_form)) {
    const auto& parsed = inside_capsule<ParsedColumn>(part_of(form, kParsedCapsule), kParsedName);
    if (const py::handle watch = part_of(form, kParsedWatch); !watch.is_none()) {
      inside_capsule<FileWatch>(watch, kWatchName).require_intact(rows(), *parsed.starts);
    }
    return {.column = pick_from(parsed.source.column, parsed.starts)};
  }
  if (has_form(form, upcall::packed_form)) {
    return {.column = pick_from(column_of_packed(form), nullptr)};
  }
  const py::handle foreign = has_fields() ? part_of(form, kStructs) : form;
  return {.taken = foreign.is_none() ? py::object() : foreign.attr("take")(indices_of(rows()))};
}

PickedRows Dataset::read(const ValueRequest& request, Locator locate) const {
  const bool is_wrapper = has_form(source_, upcall::wrapped_form);
  const py::handle form = is_wrapper ? part_of(source_, has_wrapped_column() ? kColumn : kSamples)
                                     : py::handle(source_);
  PickedRows picked = read_form(form);
  if (is_wrapper && needs_samples(source_, picked, request)) {
    return read_form(part_of(source_, kSamples));
  }
  if (picked.array && request.fills_nulls && part_of(form, kNanIsMissing).is(py::bool_(true))) {
    picked = {.column = as_column(std::move(*picked.array))};
    picked.column->column.leaf().nan_is_missing = true;
  }
  if (!picked.column) {
    return picked;
  }
  if (const py::handle type = is_wrapper ? part_of(source_, kSampleType) : Py_None;
      !type.is_none()) {
    Column& leaf = picked.column->column.leaf();
    leaf.is_weakly_typed = type.ptr() == reinterpret_cast<PyObject*>(&PyFloat_Type);
    leaf.sample_type = leaf.is_weakly_typed ? ScalarType::Double : unpack_dtype(type).value();
  }
  meet_request(*picked.column, request, locate);
  return picked;
}

OwnedColumn as_column(PickedArray array) {
  const ArrayView& view = array.view;
  Column picks =
      array.rows
          ->pick_from(Column::of_numbers(view.data, view.element, view.shape[0], view.strides[0]),
                      nullptr)
          .first;
  return {std::move(picks), Owner(std::make_unique<PickedArray>(std::move(array)))};
}

}  // namespace tde
