// The state of one walk, for the two files that hold its steps: walk.cpp for sequences and numbers,
// and walk_arrays.cpp for arrays. Everything else uses walk.h.
#pragma once

#include <map>

#include "assemble/nested/row_writer.h"
#include "assemble/nested/shape_check.h"
#include "assemble/nested/walk_context.h"

namespace tde {

/// Numbers stored between two looks for Ctrl-C. Any other item counts as kItemWork of them.
constexpr int64_t kSignalInterval = int64_t{1} << 18;
constexpr int64_t kItemWork = 16;

class Walk {
 public:
  Walk(WalkContext& context, py::handle root, IntArrayRef shape, RowWriter* writer)
      : context_(context),
        dtype_(context.dtype),
        root_(root),
        check_(shape, context.rules, context.locate, context.advice_if_ragged),
        writer_(writer),
        skips_repeats_(writer == nullptr || is_empty(shape)) {}

  /// Returns whether the writer was kept to the end.
  bool run() {
    visit(root_, 0);
    return writer_ != nullptr;
  }

 private:
  void visit(py::handle object, size_t depth);
  void visit_list(py::handle list, size_t depth);
  void visit_iterable(py::handle iterable, size_t depth);
  void visit_foreign(py::handle object, const Traits& traits, size_t depth);
  void visit_items(py::handle object, py::handle items, size_t depth);
  void visit_number(py::handle number, Kind kind, size_t depth);
  // These have large frames, which must not become part of every level of the recursion.
  [[gnu::noinline]] void visit_range(py::handle range, size_t depth);
  [[gnu::noinline]] void visit_numpy_scalar(py::handle scalar, ScalarType type, size_t depth);
  [[gnu::noinline]] void visit_null(size_t depth);
  [[gnu::noinline]] void visit_unknown(py::handle object, size_t depth);
  [[gnu::noinline]] void visit_ndarray(py::handle array, const Traits& traits, size_t depth);
  [[gnu::noinline]] void visit_tensor(py::handle object, size_t depth);
  [[gnu::noinline]] void visit_masked(py::handle object, const Traits& traits, size_t depth);
  [[gnu::noinline]] void visit_read(py::handle object, const Traits& traits,
                                    SourceCache::Entry& entry, bool is_transient, size_t depth);
  void visit_stored(const SourceCache::Entry& entry, Kind kind, size_t depth);

  /// Fills the places of the current item that `nulls` marks, from its axis `axis` on.
  void fill_marked(const Block& nulls, const std::byte* marks, int64_t axis, size_t depth);
  /// Checks that the current item's nulls have a value that fits. Returns whether to write it.
  bool admit_null(size_t depth);
  /// Checks a host array, whose values count as being of `type`. Returns whether to write it.
  bool admit(ArrayView& view, ScalarType type, Kind kind, size_t depth);
  void admit_and_queue(py::handle object, ArrayView& view, Kind kind, size_t depth) {
    if (admit(view, view.element.type, kind, depth)) {
      writer_->queue_array(object, kind, view, check_.index(depth), std::move(view.owner));
    }
  }
  void store_number(py::handle number, size_t depth) {
    context_.findings.met_lazy_values |=
        PyType_HasFeature(Py_TYPE(number.ptr()), Py_TPFLAGS_IMMUTABLETYPE) == 0;
    writer_->store_number(number, check_.index(depth),
                          [&](IntArrayRef) { return check_.where(depth); });
  }

  template <class TypeOrKind>
  void note(TypeOrKind met) {
    if (dtype_.note(met)) {
      stop_writing();
    }
  }
  void note_empty() {
    if (dtype_.note_empty(context_.rules)) {
      stop_writing();
    }
  }
  void stop_writing() {
    flush();
    writer_ = nullptr;
  }
  void flush() {
    if (writer_ != nullptr) {
      writer_->flush();
    }
  }
  void tick(int64_t work) {
    work_until_signals_ -= work;
    if (work_until_signals_ <= 0) {
      work_until_signals_ = kSignalInterval;
      flush();
      check_signals();
    }
  }
  bool already_checked(py::handle sequence, size_t depth) {
    // Its parent and the walk hold two references; with no more, it cannot come again.
    return skips_repeats_ && sequence.ref_count() > 2 &&
           !checked_.try_emplace({sequence.ptr(), depth}, hold(sequence)).second;
  }
  [[nodiscard]] size_t levels_below(size_t depth) const { return check_.expected(depth).size(); }

  WalkContext& context_;
  DtypeInference& dtype_;
  py::handle root_;
  ShapeCheck check_;
  RowWriter* writer_;  ///< Null while the walk only infers.
  int64_t work_until_signals_ = kSignalInterval;
  /// With no allocation to bound the work, a few lists that hold each other many times over could
  /// describe an endless walk. So then each sequence is checked only once at each depth.
  bool skips_repeats_;
  std::map<std::pair<PyObject*, size_t>, py::object> checked_;
};

}  // namespace tde
