// The native side of Dataset: some rows of a source, of which nothing has been read.
//
// The Python object has two attributes. `_source` is one of the forms in _dataset/forms.py, which
// are kept in Python so that the garbage collector sees the user's objects in them. `_rows` is a
// capsule with a Selection.
#pragma once

#include "core/columns/selection.h"
#include "sources/libraries.h"
#include "sources/tables/stored_column.h"

namespace tde {

/// An array, and which of its rows a Dataset has.
struct PickedArray {
  ArrayView view;  ///< Of all its rows, as they lie now.
  const Selection* rows;
  Owner selection;  ///< Keeps `rows` alive.
};

/// The rows of a Dataset. At most one member is set.
struct PickedRows {
  std::optional<PickedArray> array{};
  std::optional<OwnedColumn> column{};
  /// What the source's own library has taken, where we cannot read its memory.
  py::object taken{};
};

class Dataset {
 public:
  /// Takes a Dataset, the list that its __getitems__ gave if nothing has changed that, or an object
  /// whose library can make a Dataset of it.
  static std::optional<Dataset> of(py::handle object, const Traits& traits) {
    const Library& library = *traits.library;
    return (library.is_dataset || library.to_dataset != nullptr) && traits.agrees
               ? of_checked(object, library)
               : std::nullopt;
  }
  /// All the rows of a column. `origin` is what it was read from, for a pickle.
  static Dataset of_column(OwnedColumn column, py::handle origin);
  Dataset(py::handle source, py::handle rows);

  [[nodiscard]] const Selection& rows() const { return *selection_; }
  /// `positions` count in rows().
  [[nodiscard]] Dataset select(Selection positions) const;
  /// A new Python object.
  [[nodiscard]] py::object wrap() const;

  /// Whether its source was a dataset already, so that a batch call must give what it would give
  /// for the samples of that.
  [[nodiscard]] bool is_wrapped() const;
  /// Whether it is wrapped, has no fields, and has a column that stands for its samples.
  [[nodiscard]] bool has_wrapped_column() const;
  /// Whether it is wrapped, and its samples are objects that a batch call passes through.
  [[nodiscard]] bool holds_objects() const;
  /// For wrapped lists of structs whose type is known, those lists of each field.
  [[nodiscard]] std::optional<Dataset> members() const;
  /// A new list of the samples of one that is wrapped and has no fields.
  [[nodiscard]] py::list wrapped_samples() const;

  [[nodiscard]] bool has_fields() const;
  // The next seven are for one that has fields.
  /// A container of the class that its samples have, with its keys.
  [[nodiscard]] py::handle model() const;
  /// The same, with whatever else that row's sample has besides its fields.
  [[nodiscard]] py::handle model_of_row(int64_t row) const;
  /// Whether its fields have names, as a table's columns do, and not only positions.
  [[nodiscard]] bool has_names() const;
  /// The keys that each sample had before it was packed, or None if all had the same.
  [[nodiscard]] py::handle gaps() const;
  [[nodiscard]] int64_t field_count() const;
  [[nodiscard]] py::handle key(int64_t i) const;
  [[nodiscard]] Dataset field(int64_t i) const;

  /// The numbers of some rows, as a tensor.
  static py::object indices_of(const Selection& rows);

  /// Raises if the source has shrunk or been closed. Of fields it gives nothing, unless they are
  /// those of a column of structs, which its library then takes.
  [[nodiscard]] PickedRows read(const ValueRequest& request = {},
                                Locator locate = locate_in_data) const;

 private:
  static std::optional<Dataset> of_checked(py::handle object, const Library& library);
  [[nodiscard]] PickedRows read_form(py::handle form) const;
  [[nodiscard]] PickedRows read_array(py::handle form) const;
  [[nodiscard]] OwnedColumn pick_from(const Column& column, const ChunkStarts& starts) const;

  py::object source_;
  py::object capsule_;
  const Selection* selection_;
};

py::object wrap_selection(Selection selection);
const Selection& unwrap_selection(py::handle capsule);

/// For the form of an array or a parsed column, a capsule with a FileWatch. None if it lies in no
/// file.
py::object watch_files(py::handle source, bool may_close);

/// For an Arrow column that only its library can take from: a function that is given a list of
/// rows, and raises if their files have changed. None if the column lies in no file.
py::object check_for_column(py::handle column);

/// For a picked array of one axis.
OwnedColumn as_column(PickedArray array);

}  // namespace tde
