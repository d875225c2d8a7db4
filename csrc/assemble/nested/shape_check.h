// Where a walk is in nested data, what shape it expects there, and the errors for anything else.
// torch's quirks of shape are all here.
#pragma once

#include "core/model/value_range.h"
#include "sources/classify.h"

namespace tde {

/// The dimensions of an array that count when it is an item of a sequence, and has the first say
/// on the shape. Under Rules::Items a tensor of one element is a scalar, and nothing of an ndarray
/// is seen past an empty dimension.
Dims shape_as_item(IntArrayRef shape, Kind kind, Rules rules);

/// Ends a message about samples of different shapes, with the phrase of torch's that callers match.
constexpr const char* kUnequalSamples = "; stack expects each tensor to be equal size";

/// Whether lists and tuples lead more than `levels` deep from `object`, as they do around any
/// cycle.
bool runs_deeper(py::handle object, int64_t levels);

[[noreturn]] void refuse_depth(const std::string& where);
[[noreturn]] void refuse_string(py::handle object, const std::string& where, PyObject* error);

/// Ends the message about an item of the wrong length, with what to do about it.
struct RaggedAdvice {
  const char* among_samples;
  /// For arrays that one sample holds, such as two views of an image, which are not to be padded.
  const char* within_sample = among_samples;
};

/// A `depth` is the number of sequences around an item, and so of the indices that lead to it.
class ShapeCheck {
 public:
  /// `shape` and `locate` must outlive the position.
  ShapeCheck(IntArrayRef shape, Rules rules, Locator locate, RaggedAdvice advice_if_ragged)
      : shape_(shape),
        index_(shape.size()),
        rules_(rules),
        locate_(locate),
        advice_if_ragged_(advice_if_ragged) {}

  /// The shape expected of an item.
  [[nodiscard]] IntArrayRef expected(size_t depth) const {
    return {shape_.data() + depth, shape_.size() - depth};
  }
  /// The indices of the current item.
  [[nodiscard]] IntArrayRef index(size_t depth) const { return {index_.data(), depth}; }
  /// Moves to item `i` of the current sequence at `depth`.
  void enter(size_t depth, int64_t i) { index_[depth] = i; }
  /// Names the current item, or its element `inner`, for a message.
  [[nodiscard]] std::string where(size_t depth, IntArrayRef inner = {}) const;

  void require_sequence(py::handle object, int64_t length, size_t depth) const {
    if (depth == shape_.size() || length != shape_[depth]) {
      refuse_sequence(object, length, depth);
    }
  }
  void require_scalar(py::handle object, size_t depth) const;
  /// Also cuts `shape` to the dimensions that count, where the rules overlook the others.
  void require_array(Dims& shape, Kind kind, size_t depth) const;
  /// Says that a sequence of the right length has yielded `count` items, and no more unless
  /// `has_more`.
  [[noreturn, gnu::noinline]] void refuse_count(py::handle object, int64_t count, bool has_more,
                                                size_t depth) const;

 private:
  /// Says that `found` is not what was expected. `error` is the type that torch.tensor raises.
  [[noreturn]] void mismatch(size_t depth, PyObject* error, const std::string& found,
                             bool is_array = false) const;
  [[noreturn]] void refuse_sequence(py::handle object, int64_t length, size_t depth) const;

  IntArrayRef shape_;
  Dims index_;
  Rules rules_;
  Locator locate_;
  RaggedAdvice advice_if_ragged_;
};

}  // namespace tde
