#include "sources/dataset/file_watch.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "runtime/interpreter.h"

namespace tde {
namespace {

/// The innermost values come first, because a reader may have copied offsets and codes.
uintptr_t address_of_chunk(const Column& column, size_t chunk) {
  if (!column.children.empty() && column.children[0].chunks.size() == column.chunks.size()) {
    if (const uintptr_t inside = address_of_chunk(column.children[0], chunk); inside != 0) {
      return inside;
    }
  }
  const Chunk& own = column.chunks[chunk];
  return own.length == 0 ? 0 : reinterpret_cast<uintptr_t>(own.data);
}

}  // namespace

bool is_mapped(const void* address) {
  const std::byte* const page =
      static_cast<const std::byte*>(address) - reinterpret_cast<uintptr_t>(address) % page_size();
  return msync(const_cast<std::byte*>(page), 1, MS_ASYNC) == 0 || errno != ENOMEM;
}

void refuse_closed_map() {
  fail(PyExc_ValueError, "the memory map under this source has been closed");
}

std::optional<FileWatch::Version> FileWatch::version_of(const std::string& path) {
  constexpr int64_t kNanoseconds = 1'000'000'000;
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return Version{status.st_ino, status.st_size,
                 status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec};
}

std::optional<FileWatch> FileWatch::of(const Column& column, bool may_close) {
  std::vector<uintptr_t> addresses(column.chunks.size());
  for (size_t chunk = 0; chunk < addresses.size(); ++chunk) {
    addresses[chunk] = address_of_chunk(column, chunk);
  }
  return of(addresses, may_close);
}

std::optional<FileWatch> FileWatch::of(const std::vector<uintptr_t>& chunks, bool may_close) {
  FileWatch watch;
  watch.may_close_ = may_close;
  for (FileRegion& region : file_regions_at(chunks)) {
    const std::optional<Version> version = version_of(region.file.start.path);
    watch.files_.push_back({std::move(region), 0, version});
  }
  for (const uintptr_t address : chunks) {
    const auto file = std::ranges::upper_bound(watch.files_, address, {},
                                               [](const File& each) { return each.region.end; });
    const bool is_inside = file != watch.files_.end() && file->region.begin <= address;
    watch.file_of_chunk_.push_back(is_inside ? static_cast<int32_t>(file - watch.files_.begin())
                                             : -1);
    if (is_inside) {
      file->probe = address;
    }
  }
  return watch.files_.empty() ? std::nullopt : std::optional(std::move(watch));
}

void FileWatch::check(const File& file) const {
  const FilePosition& start = file.region.file.start;
  if (may_close_ && finds_files_quickly()) {  // Other memory may have taken the address since.
    const std::optional<FileRange> now = file_behind(file.probe, 1);
    if (!now || now->start.inode != start.inode ||
        now->start.offset != start.offset + (file.probe - file.region.begin)) {
      refuse_closed_map();
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel lists addresses as numbers.
  } else if (may_close_ && !is_mapped(reinterpret_cast<const void*>(file.probe))) {
    refuse_closed_map();
  }
  const std::optional<Version> now = version_of(start.path);
  if (!file.version || !now || now->inode != file.version->inode) {
    return;  // A file that has been deleted, or replaced by another, stays as it was.
  }
  if (now->size < file.version->size) {
    fail(PyExc_RuntimeError, "the source of this Dataset has shrunk: ", start.path, " had ",
         file.version->size, " bytes, and now has ", now->size, "; make a new Dataset");
  }
  if (!file.region.file.writable && now->modified != file.version->modified) {
    fail(PyExc_RuntimeError, start.path,
         " has been written to since this Dataset was made of it; make a new Dataset");
  }
}

void FileWatch::require_intact(const Selection& rows,
                               const std::vector<int64_t>& chunk_starts) const {
  constexpr int64_t kRowsForEachFile = 8;  // With so many, nearly every file is picked from.
  const auto count = std::ssize(files_);
  const bool checks_all =
      count == 1 || rows.count() == 0 || rows.count() > kRowsForEachFile * count;
  std::vector<bool> is_picked(count, checks_all);
  for (int64_t i = 0; !checks_all && i < rows.count(); ++i) {
    const auto chunk = std::ranges::upper_bound(chunk_starts, rows[i]) - chunk_starts.begin() - 1;
    if (const int32_t file = file_of_chunk_[chunk]; file >= 0) {
      is_picked[file] = true;
    }
  }
  for (int64_t file = 0; file < count; ++file) {
    if (is_picked[file]) {
      check(files_[file]);
    }
  }
}

void FileWatch::require_intact(uintptr_t array) const {
  if (array == files_[0].probe) {
    check(files_[0]);
  }
}

}  // namespace tde
