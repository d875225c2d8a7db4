// The blocks in which a DataFrame stores its columns: arrays with one row for each column that they
// hold. Reading them spares a Series for each column, which costs microseconds. They are private to
// pandas, so all that they say is checked, and the caller has another way.
#pragma once

#include "core/model/array_view.h"

namespace tde {

class FrameBlocks {
 public:
  /// Neighbouring columns of the frame that are the rows [first, first + count) of one block.
  struct Run {
    int64_t block;
    int64_t first;
    int64_t count;
  };

  /// Nothing for a subclass, which may redefine its columns, or if there are no blocks to be found.
  static std::optional<FrameBlocks> of(py::handle frame);

  /// The array of each block. Holding the list keeps their memory alive.
  [[nodiscard]] const py::list& arrays() const { return arrays_; }
  [[nodiscard]] py::list dtypes() const;
  /// All the columns, from left to right, or nothing if pandas does not say where they are.
  [[nodiscard]] std::optional<std::vector<Run>> runs() const;
  /// The whole of the run's block, if it is an ndarray of numbers whose columns have `rows` values.
  [[nodiscard]] std::optional<Block> numbers_of(const Run& run, int64_t rows) const;

 private:
  py::object manager_;
  py::list arrays_;
};

}  // namespace tde
