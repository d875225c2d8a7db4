// Rows that are Python objects.
//
// Measuring goes down through sequences as far as the last ragged axis, and cuts the data into
// pieces: arrays, and sequences that are ragged no further. Each piece has one shape, so it is a
// row to the walk, which is aimed at piece after piece. With no ragged axis, all is one piece.
#pragma once

#include "assemble/batch/padding_writer.h"
#include "assemble/batch/row_source.h"
#include "assemble/nested/fill.h"

namespace tde {

class PythonRows final : public RowSource {
 public:
  /// `source` is what has been read of `rows` through its protocols, if it has any.
  PythonRows(py::handle rows, std::optional<Interpretation> source, const DtypeInference& dtype,
             const RowOptions& options);

  int64_t find_ndim(int64_t least) override;
  void measure(BatchShape& batch) override;
  [[nodiscard]] c10::Device home() const override;
  at::Tensor write(const Padding& padding, const Rendering& rendering,
                   const Placement& placement) override;
  bool write_into(const Destination& destination, const Rendering& rendering) override;
  ScalarType stage() override;
  void mark(const Block& mask, bool pads_left) override;
  at::Tensor join(IntArrayRef shape, const PlaceOptions& place) override;
  void write_offsets(int64_t* offsets) const override;

 private:
  /// How many axes an object has at least, and whether a value was found that rules out more.
  struct Depth {
    int64_t axes = 0;
    bool is_known = false;
  };
  /// Puts the indices of the current piece before those inside it.
  struct Locate {
    Locator whole;
    const Dims& outer;
    std::string operator()(IntArrayRef inner) const { return whole(outer) + index_text(inner); }
  };

  /// The object's items as a list or tuple, or null if it is an array or a number.
  py::object items_of(py::handle object, const Traits& traits);
  void discover_even_shape();
  Depth depth_of(py::handle object, int64_t levels_above);
  void measure_node(py::handle object, int64_t axis);
  void measure_array(py::handle object, const Traits& traits, int64_t axis);
  /// Cuts `shape` to what is kept.
  void add_array(py::handle object, const Traits& traits, Dims& shape, int64_t axis);
  /// The part of an array that starts at `start`, as another that shares its memory if it can.
  py::object crop(py::handle array, const Traits& traits, IntArrayRef start, IntArrayRef shape);
  void add_node(py::object piece, int64_t length) {
    pieces_.push_back(std::move(piece));
    lengths_.push_back(length);
  }

  /// Calls `visit(piece, axis, shape, cell)` for each piece in turn. With a `padder`, it pads what
  /// lies between the pieces, and `cell` is the part of its block that the piece lies in.
  template <class Visitor>
  void for_each_piece(const PaddingWriter* padder, Visitor visit);
  /// Writes a piece, or only infers if `writer` is null. Drops the writer if its dtype did not
  /// last.
  void walk_piece(py::handle piece, IntArrayRef shape, RowWriter*& writer);
  void infer();

  py::object rows_;
  Dims index_;
  Locate locate_;
  bool is_ragged_;
  Dims even_shape_;  ///< Of rows that are not ragged.
  WalkContext context_;
  BatchShape* batch_ = nullptr;
  uint64_t pieces_walked_ = 0;
  std::optional<c10::Device> home_;
  std::optional<ScalarType> type_of_empty_array_;
  /// Each sequence that was gone into, as null, and each piece, in the order in which they were
  /// met.
  std::vector<py::object> pieces_;
  /// For each of those, its length, and for a piece also those along the ragged axes after its
  /// first.
  std::vector<int64_t> lengths_;
};

}  // namespace tde
