#include "core/memory/shared_store.h"

#include <c10/util/error.h>

#include "core/memory/anonymous_file.h"
#include "runtime/interpreter.h"

namespace tde {
namespace {

constexpr int64_t kStorePage = 4096;
constexpr int64_t kBytesPerBucket = int64_t{32} << 10;
constexpr int64_t kMostBuckets = int64_t{1} << 20;
constexpr int64_t kWord = sizeof(int64_t);

}  // namespace

// The kernel hands out whole pages, so a part of one at the end would pass the size.
SharedStore::SharedStore(int64_t bytes, std::optional<int> descriptor)
    : bytes_(std::max(bytes / kStorePage, int64_t{1}) * kStorePage),
      buckets_(std::min(bytes_ / kBytesPerBucket + 1, kMostBuckets)),
      descriptor_(descriptor ? *descriptor
                             : create_anonymous_file("torch_dlpack_ext cache", bytes_)) {
  const int64_t table_bytes = (1 + buckets_) * kWord;
  // A page that is committed first cannot fault for lack of memory.
  void* const memory =
      descriptor_ >= 0 && TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, table_bytes)) == 0
          ? mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0)
          : MAP_FAILED;
  if (memory == MAP_FAILED) {
    const std::string cause = c10::utils::str_error(errno);
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
    fail(PyExc_OSError, "cannot set aside ", bytes, " bytes of shared memory: ", cause);
  }
  memory_ = static_cast<char*>(memory);
  madvise(memory_, bytes_, MADV_DONTDUMP);  // A core dump would commit every page.
  if (!descriptor) {
    used() = table_bytes;
  }
}

SharedStore::~SharedStore() {
  munmap(memory_, bytes_);
  close(descriptor_);
}

std::atomic<int64_t>& SharedStore::word_at(int64_t offset) const {
  return *reinterpret_cast<std::atomic<int64_t>*>(memory_ + offset);
}

std::atomic<int64_t>& SharedStore::bucket_of(std::string_view key) const {
  return word_at((1 + static_cast<int64_t>(std::hash<std::string_view>()(key) % buckets_)) * kWord);
}

std::optional<std::string_view> SharedStore::find(std::string_view key) const {
  for (int64_t offset = bucket_of(key); offset != 0; offset = word_at(offset)) {
    const auto& entry = *reinterpret_cast<const Entry*>(memory_ + offset);
    const char* const own_key = memory_ + offset + sizeof(Entry);
    if (std::string_view(own_key, entry.key_bytes) == key) {
      return std::string_view(own_key + entry.key_bytes, entry.value_bytes);
    }
  }
  return std::nullopt;
}

/// Unlike a write through the mapping, this fails where there is no memory, and takes no faults.
bool SharedStore::write_at(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(descriptor_, bytes.data(), bytes.size(), offset));
    if (written <= 0) {
      return false;
    }
    bytes.remove_prefix(written);
    offset += written;
  }
  return true;
}

void SharedStore::keep(std::string_view key, c10::ArrayRef<std::string_view> parts) {
  Entry entry{0, std::ssize(key), 0};
  for (const std::string_view part : parts) {
    entry.value_bytes += std::ssize(part);
  }
  const std::string head =
      std::string(reinterpret_cast<const char*>(&entry), sizeof(entry)).append(key);
  const int64_t size = (std::ssize(head) + entry.value_bytes + kWord - 1) / kWord * kWord;
  int64_t offset = used();
  do {
    if (size > bytes_ - offset) {
      return;
    }
  } while (!used().compare_exchange_weak(offset, offset + size));

  bool is_written = write_at(offset, head);
  int64_t end = offset + std::ssize(head);
  for (const std::string_view part : parts) {
    is_written = is_written && write_at(std::exchange(end, end + std::ssize(part)), part);
  }
  if (!is_written) {
    used() = bytes_;
    return;
  }
  std::atomic<int64_t>& bucket = bucket_of(key);
  int64_t earlier = bucket;
  do {
    word_at(offset) = earlier;
  } while (!bucket.compare_exchange_weak(earlier, offset));
}

}  // namespace tde
