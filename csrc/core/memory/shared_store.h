// Values by key, in one anonymous file of a fixed size that many processes fill and read at once.
//
// It is a hash table whose entries are only ever added. A writer reserves room, writes its entry,
// and then links it in with one atomic step. No lock is held, so a process may be killed at any
// point: at worst it leaves room that nothing refers to.
#pragma once

#include <c10/util/ArrayRef.h>

#include <atomic>
#include <optional>
#include <string_view>

namespace tde {

class SharedStore {
 public:
  /// Raises OSError if the system refuses. With a `descriptor`, which it takes over, it joins the
  /// store of that size that another process has made.
  SharedStore(int64_t bytes, std::optional<int> descriptor);
  SharedStore(const SharedStore&) = delete;
  SharedStore& operator=(const SharedStore&) = delete;
  ~SharedStore();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::string_view whole() const { return {memory_, static_cast<size_t>(bytes_)}; }
  /// The bytes that are left, of which an entry takes a few dozen more than its key and value.
  [[nodiscard]] int64_t room() const { return bytes_ - used(); }

  /// The value lies in the store, and never changes.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view key) const;
  /// The value is the parts, end to end. Nothing is kept if there is no room, or no memory.
  void keep(std::string_view key, c10::ArrayRef<std::string_view> parts);

 private:
  /// It follows the buckets, or another entry. Its key and its value follow it.
  struct Entry {
    int64_t next;  ///< The offset of an earlier one in the same bucket, or 0.
    int64_t key_bytes;
    int64_t value_bytes;
  };

  [[nodiscard]] std::atomic<int64_t>& word_at(int64_t offset) const;
  [[nodiscard]] std::atomic<int64_t>& used() const { return word_at(0); }
  [[nodiscard]] std::atomic<int64_t>& bucket_of(std::string_view key) const;
  [[nodiscard]] bool write_at(int64_t offset, std::string_view bytes) const;

  int64_t bytes_;
  int64_t buckets_;
  int descriptor_;
  char* memory_ = nullptr;
};

}  // namespace tde
