// One copy, worked out for a shape, two layouts and two types, and then run on any addresses.
//
// A change of layout alone is a Mover, and a change of value alone is a Conversion or a
// Normalisation. When a copy needs both, each tile passes through a small buffer that stays in the
// first-level cache, so main memory is read once and written once. A large transpose always goes
// through a buffer, which lets it both read and write main memory in long runs.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>

#include "copy/normalisation.h"
#include "copy/tiling.h"

namespace tde::copy {

class Plan {
 public:
  /// Only the layouts of `to` and `from` are read. `shape` has no zero.
  Plan(IntArrayRef shape, const Target& to, const Input& from);

  /// Tiles are the units of work that threads share.
  [[nodiscard]] int64_t tiles() const { return tiling_.count(); }
  /// Bytes read plus bytes written.
  [[nodiscard]] int64_t traffic() const { return traffic_; }

  void run(std::byte* to, const std::byte* from, int64_t first, int64_t last) const;

  /// Hands the converted values to `consume(values, count)`, in no set order, and writes nothing.
  void read(const std::byte* from, int64_t first, int64_t last,
            c10::function_ref<void(const std::byte*, int64_t)> consume) const;

 private:
  /// A tile whose rows are each contiguous.
  struct Rows {
    const std::byte* data;
    int64_t step;
  };

  [[gnu::noinline]] void run_wide_transpose(std::byte* to, const std::byte* from, int64_t first,
                                            int64_t last) const;
  void stream_out(std::byte* to, const std::byte* staged, Extent extent) const;
  Rows gather(const std::byte* from, int64_t offset, Extent extent, std::byte* buffer) const;
  void convert(std::byte* to, int64_t to_step, Rows from, Extent extent, int64_t k) const;

  Element element_;
  int64_t from_size_;
  int64_t to_size_;
  int64_t traffic_;
  Conversion conversion_;
  bool packed_;     ///< The source is Bits or PaddedPairs.
  bool move_only_;  ///< `in_` goes straight to the target.
  Tiling tiling_;
  std::optional<Normalisation> normalisation_;  ///< If there is one, it replaces `conversion_`.
  bool wraps_rows_ =
      true;        ///< Whether one run of it may go on from the end of a row into the next.
  bool gathers_;   ///< `in_` goes to a buffer.
  bool scatters_;  ///< `out_` goes from a buffer to the target.
  /// If set, `out_` goes to a buffer, which these kernels write past the caches to the target.
  const Kernels* streamer_ = nullptr;
  Mover in_;
  Mover out_;
};

}  // namespace tde::copy
