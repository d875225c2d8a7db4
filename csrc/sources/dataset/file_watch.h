// Notices that the mapped file under a source has been closed, cut short or rewritten, before
// reading it would crash or give other values.
#pragma once

#include "core/columns/selection.h"
#include "core/read_only/proc_maps.h"

namespace tde {

class FileWatch {
 public:
  /// No value if none of the memory is a file's. `may_close` is false if the source keeps its
  /// mappings alive, which saves the larger part of each check.
  static std::optional<FileWatch> of(const Column& column, bool may_close);
  /// For one address in each chunk of a source. An array is one chunk.
  static std::optional<FileWatch> of(const std::vector<uintptr_t>& chunks, bool may_close);

  /// Checks the files of just the chunks that have these rows, or all of them for no rows.
  void require_intact(const Selection& rows, const std::vector<int64_t>& chunk_starts) const;
  /// For an array that now lies at `array`, which may have been moved out of the file.
  void require_intact(uintptr_t array) const;

 private:
  struct Version {
    uint64_t inode;
    int64_t size;
    int64_t modified;  ///< In nanoseconds.
  };
  struct File {
    FileRegion region;
    uintptr_t probe;                 ///< An address of the source's inside it.
    std::optional<Version> version;  ///< None if no path leads to it.
  };

  static std::optional<Version> version_of(const std::string& path);
  void check(const File& file) const;

  std::vector<File> files_;
  std::vector<int32_t> file_of_chunk_;  ///< -1 for none.
  bool may_close_ = true;
};

/// Whether anything at all is mapped at the address.
bool is_mapped(const void* address);

[[noreturn]] void refuse_closed_map();

}  // namespace tde
