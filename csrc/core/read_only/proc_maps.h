// Asks the kernel what lies behind an address. No answer is remembered: a range can be unmapped
// and its address reused at any time, even by another part of the same file.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tde {

/// Owns a file descriptor, which is negative if opening failed.
class OpenFile {
 public:
  explicit OpenFile(const char* path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

/// A byte of a file, as the kernel names it in its list of mappings.
struct FilePosition {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t offset = 0;
  std::string path;  ///< It may now lead to another file, or to none.

  bool operator==(const FilePosition&) const = default;
};

/// Addresses that map consecutive bytes of one file.
struct FileRange {
  FilePosition start;
  bool shared = false;
  bool writable = false;
};

/// One entry of the kernel's list.
struct FileRegion {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  bool readable = false;
  FileRange file;  ///< Its inode is 0 if the memory is not a file's.
};

/// Whether the kernel answers for one address, in microseconds, as it does from Linux 6.11. An
/// older one prints every mapping, which takes about a millisecond.
bool finds_files_quickly();

/// No value unless all `size` bytes at `address` are a readable range of one file.
std::optional<FileRange> file_behind(uintptr_t address, size_t size);

/// The readable regions of files that hold any of the addresses, each once and in order.
std::vector<FileRegion> file_regions_at(std::vector<uintptr_t> addresses);
std::vector<FileRegion> all_file_regions();

size_t page_size();

/// Calls `visit` with the offset of each page of a private mapping that has been written, and so
/// no longer shows its file. `address` starts a page. False if the kernel will not say.
bool for_each_written_page(uintptr_t address, size_t size, c10::function_ref<void(size_t)> visit);

/// Whether the page that starts at `address` is in memory, and mapped nowhere else by any process.
bool is_mapped_only_here(uintptr_t address);

}  // namespace tde
