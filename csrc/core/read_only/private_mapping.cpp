#include "core/read_only/private_mapping.h"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "core/read_only/proc_maps.h"

namespace tde {
namespace {

/// Below this size, copying the bytes is faster than finding and mapping their file.
constexpr size_t kSmallestMapped = size_t{256} << 10U;

// A process may have 65,530 mappings by default, and malloc fails when they run out. So we take a
// part of them, and keep the last of that part for the ranges that are costly to copy.
constexpr int kMostMappings = 16'384;
constexpr int kMostSmallMappings = 12'288;
std::atomic<int> live_mappings = 0;

bool is_worth_mapping(size_t size, size_t copy_size) {
  return size >= kSmallestMapped && (size >= kCostlyCopy || finds_files_quickly()) &&
         live_mappings < (copy_size >= kCostlyCopy ? kMostMappings : kMostSmallMappings);
}

/// Null unless the descriptor turns out to be the wanted file. That is judged from the finished
/// mapping, because stat() numbers files differently on overlayfs and btrfs, and because another
/// thread may reuse a descriptor or replace a path at any moment.
std::byte* map_if_same_file(int descriptor, const FilePosition& wanted, size_t length) {
  // A write to a private page of hugetlbfs is a SIGBUS when the pool of huge pages is empty.
  struct statfs system{};
  if (fstatfs(descriptor, &system) != 0 || system.f_type == HUGETLBFS_MAGIC) {
    return nullptr;
  }
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                     descriptor, static_cast<off_t>(wanted.offset));
  if (pages == MAP_FAILED) {
    return nullptr;
  }
  const auto unmap = [length](std::byte* unwanted) { munmap(unwanted, length); };
  std::unique_ptr<std::byte, decltype(unmap)> owned(static_cast<std::byte*>(pages), unmap);
  const std::optional<FileRange> found = file_behind(reinterpret_cast<uintptr_t>(pages), length);
  return found && found->start == wanted ? owned.release() : nullptr;
}

/// Calls `is_it` with this process's descriptors, the last one found first, until it returns true.
void find_descriptor(c10::function_ref<bool(int)> is_it) {
  static std::atomic<int> last_found = -1;
  if (is_it(last_found)) {
    return;
  }
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir("/proc/self/fd"), close_folder);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    int descriptor = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), descriptor);
    if (is_it(descriptor)) {
      last_found = descriptor;
      return;
    }
  }
}

/// A descriptor that is already open is preferred to the path. It reaches a file that has been
/// deleted, and closing one of our own would drop the process's fcntl locks on the file.
std::byte* map_file(const FilePosition& wanted, size_t length) {
  struct stat named{};
  const bool has_path = stat(wanted.path.c_str(), &named) == 0 && S_ISREG(named.st_mode);
  bool path_is_open = false;
  std::byte* pages = nullptr;
  find_descriptor([&](int descriptor) {
    struct stat file{};
    if (descriptor < 0 || fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode)) {
      return false;
    }
    const bool is_named = has_path && file.st_dev == named.st_dev && file.st_ino == named.st_ino;
    path_is_open = path_is_open || is_named;
    if (is_named || file.st_ino == wanted.inode) {
      pages = map_if_same_file(descriptor, wanted, length);
    }
    return pages != nullptr;
  });
  if (pages != nullptr || !has_path || path_is_open) {
    return pages;
  }
  return map_if_same_file(OpenFile(wanted.path.c_str()).descriptor(), wanted, length);
}

}  // namespace

PrivateMapping::PrivateMapping(size_t lead, size_t size) : lead_(lead), length_(lead + size) {
  ++live_mappings;
}

PrivateMapping::~PrivateMapping() {
  if (pages_ != nullptr) {
    munmap(pages_, length_);
  }
  --live_mappings;
}

std::unique_ptr<PrivateMapping> PrivateMapping::of(const std::byte* source, size_t size,
                                                   size_t copy_size, bool must_follow) {
  if (!is_worth_mapping(size, copy_size)) {
    return nullptr;
  }
  const size_t page = page_size();
  const size_t lead = reinterpret_cast<uintptr_t>(source) % page;
  const uintptr_t first_page = reinterpret_cast<uintptr_t>(source) - lead;
  const std::optional<FileRange> file = file_behind(first_page, lead + size);
  if (!file) {
    return nullptr;
  }
  std::unique_ptr<PrivateMapping> mapping(new PrivateMapping(lead, size));
  mapping->follows_source_ = file->shared || !file->writable;
  if (must_follow && !mapping->follows_source_) {
    return nullptr;
  }
  mapping->pages_ = map_file(file->start, mapping->length_);
  if (mapping->pages_ == nullptr) {
    return nullptr;
  }
  // A private source may hold pages that the file lacks, even if it can no longer be written.
  const auto carry_over = [&](size_t offset) {
    const size_t begin = std::max(offset, lead) - lead;
    const size_t end = std::min(offset + page - lead, size);
    std::memcpy(mapping->data() + begin, source + begin, end - begin);
  };
  if (!file->shared && !for_each_written_page(first_page, mapping->length_, carry_over)) {
    return nullptr;
  }
  return mapping;
}

}  // namespace tde
