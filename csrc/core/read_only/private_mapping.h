// A second, private mapping of a file that is already mapped. Reading it costs no memory, and the
// kernel copies just the pages that are written. The others go on showing the file.
#pragma once

#include <cstddef>
#include <memory>

namespace tde {

/// From this size a copy is costly: it is worth a slow search to avoid, and a warning if it is
/// made.
constexpr size_t kCostlyCopy = 16'000'000;

class PrivateMapping {
 public:
  /// Maps the same values as the `size` bytes at `source`. Null if they are not a file's, are so
  /// few that a copy is cheaper, or cannot be mapped. `copy_size` is what the caller would copy
  /// instead. With `must_follow`, null also where follows_source() would be false. It needs no GIL,
  /// and keeps no descriptor open.
  static std::unique_ptr<PrivateMapping> of(const std::byte* source, size_t size, size_t copy_size,
                                            bool must_follow);

  /// Whether a write to the `size` bytes at `target` may show in one of these mappings, at other
  /// addresses. While there are any, it says so of every range that is cheaper to copy than to
  /// look up.
  static bool may_show(const std::byte* target, size_t size);

  PrivateMapping(const PrivateMapping&) = delete;
  PrivateMapping& operator=(const PrivateMapping&) = delete;
  ~PrivateMapping();

  /// The counterpart of `source`.
  [[nodiscard]] std::byte* data() const { return pages_ + lead_; }

  /// False if the source is itself private and writable, so that its later changes miss the file.
  [[nodiscard]] bool follows_source() const { return follows_source_; }

 private:
  PrivateMapping(size_t lead, size_t size);

  std::byte* pages_ = nullptr;
  size_t lead_;  ///< The bytes of the first page that come before data().
  size_t length_;
  bool follows_source_ = true;
};

}  // namespace tde
