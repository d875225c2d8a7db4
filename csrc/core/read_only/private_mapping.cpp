#include "core/read_only/private_mapping.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/read_only/descriptors.h"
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

bool is_worth_looking_up(size_t size) {
  return size >= kSmallestMapped && (size >= kCostlyCopy || finds_files_quickly());
}

bool is_worth_mapping(size_t size, size_t copy_size) {
  return is_worth_looking_up(size) &&
         live_mappings < (copy_size >= kCostlyCopy ? kMostMappings : kMostSmallMappings);
}

/// Whether the fresh mapping `pages` can be shown to have the very pages of `source`, by one that
/// has a second user for just as long as it is in both. A page that others map shows nothing.
bool shares_a_page(const std::byte* source, std::byte* pages, size_t length) {
  constexpr size_t kPagesTried = 8;
  const auto touch = [](const volatile std::byte* byte) -> std::byte { return *byte; };
  for (size_t i = 0; i < kPagesTried; ++i) {
    const size_t offset = length / kPagesTried * i / page_size() * page_size();
    const auto address = reinterpret_cast<uintptr_t>(source + offset);
    touch(source + offset);
    if (is_mapped_only_here(address)) {
      touch(pages + offset);
      const bool gained_a_user = !is_mapped_only_here(address);
      madvise(pages, length, MADV_DONTNEED);
      return gained_a_user && is_mapped_only_here(address);
    }
  }
  return false;
}

/// overlayfs copies a file to its upper layer in order to write it. The copy keeps the file's
/// path and numbers, while older mappings keep the original, so only the memory tells them apart.
bool shows_the_same(const std::byte* source, std::byte* pages, size_t length, int descriptor,
                    uint64_t offset) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && static_cast<uint64_t>(file.st_size) >= offset + length &&
         (shares_a_page(source, pages, length) || std::memcmp(source, pages, length) == 0);
}

/// Null unless the descriptor turns out to be the file at `source`. That is judged from the
/// finished mapping, because stat() numbers files differently on overlayfs and btrfs, and because
/// another thread may reuse a descriptor or replace a path at any moment.
std::byte* map_if_same_file(int descriptor, const std::byte* source, const FilePosition& wanted,
                            size_t length) {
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
  const bool is_same = found && found->start == wanted &&
                       (system.f_type != OVERLAYFS_SUPER_MAGIC ||
                        shows_the_same(source, owned.get(), length, descriptor, wanted.offset));
  return is_same ? owned.release() : nullptr;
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

bool PrivateMapping::may_show(const std::byte* target, size_t size) {
  if (live_mappings == 0) {
    return false;
  }
  if (!is_worth_looking_up(size)) {
    return true;
  }
  const std::optional<FileRange> file = file_behind(reinterpret_cast<uintptr_t>(target), size);
  return file && file->shared &&
         std::ranges::any_of(all_file_regions(), [&](const FileRegion& other) {
           return !other.file.shared && other.file.start.device == file->start.device &&
                  other.file.start.inode == file->start.inode;
         });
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
  with_descriptor_of(file->start, [&](int descriptor) {
    mapping->pages_ = map_if_same_file(descriptor, source - lead, file->start, mapping->length_);
    return mapping->pages_ != nullptr;
  });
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
