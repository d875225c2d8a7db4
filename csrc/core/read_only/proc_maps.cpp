#include "core/read_only/proc_maps.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

namespace tde {
namespace {

constexpr const char* kMaps = "/proc/self/maps";
constexpr const char* kPageMap = "/proc/self/pagemap";

/// The argument of the PROCMAP_QUERY ioctl, which older system headers lack.
struct RegionQuery {
  uint64_t size = sizeof(RegionQuery);
  uint64_t query_flags = 0;
  uint64_t address = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t flags = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint32_t name_size = 0;
  uint32_t build_id_size = 0;
  uint64_t name = 0;
  uint64_t build_id = 0;
};

bool ask_kernel(RegionQuery& query) {
  const OpenFile maps(kMaps);
  return ioctl(maps.descriptor(), _IOWR('f', 17, RegionQuery), &query) == 0;
}

std::optional<FileRegion> query_region(uintptr_t address) {
  constexpr uint64_t kMayRead = 1;
  constexpr uint64_t kMayWrite = 2;
  constexpr uint64_t kIsShared = 8;
  std::string path(PATH_MAX, '\0');
  RegionQuery query{
      .address = address, .name_size = PATH_MAX, .name = reinterpret_cast<uintptr_t>(path.data())};
  if (!ask_kernel(query)) {
    return std::nullopt;
  }
  path.resize(std::strlen(path.c_str()));
  return FileRegion{query.begin,
                    query.end,
                    (query.flags & kMayRead) != 0,
                    {{makedev(query.device_major, query.device_minor), query.inode, query.offset,
                      std::move(path)},
                     (query.flags & kIsShared) != 0,
                     (query.flags & kMayWrite) != 0}};
}

bool is_readable_file(const FileRegion& region) {
  return region.readable && region.file.start.inode != 0;
}

/// Reads lines of the form "begin-end rwxs offset major:minor inode   path", which are in order.
/// `next_wanted(address)` is the first address of interest from there on, if there is one.
std::vector<FileRegion> search_listed_regions(
    c10::function_ref<std::optional<uintptr_t>(uintptr_t)> next_wanted) {
  std::vector<FileRegion> found;
  FILE* maps = std::fopen(kMaps, "re");
  if (maps == nullptr) {
    return found;
  }
  char* line = nullptr;
  size_t capacity = 0;
  const auto clean_up = c10::make_scope_exit([&] {
    std::free(line);
    std::fclose(maps);
  });
  while (getline(&line, &capacity, maps) > 0) {
    char* rest = line;
    const auto next_number = [&rest](int base) {
      const uint64_t value = std::strtoull(rest, &rest, base);
      rest += *rest == '\0' ? 0 : 1;
      return value;
    };
    FileRegion region;
    region.begin = next_number(16);
    region.end = next_number(16);
    const std::optional<uintptr_t> address = next_wanted(region.begin);
    if (!address || std::strlen(rest) < 4) {
      break;
    }
    if (region.end <= *address) {
      continue;
    }
    region.readable = rest[0] == 'r';
    region.file.writable = rest[1] == 'w';
    region.file.shared = rest[3] == 's';
    rest += 4;
    FilePosition& start = region.file.start;
    start.offset = next_number(16);
    const uint64_t device_major = next_number(16);
    start.device = makedev(device_major, next_number(16));
    start.inode = next_number(10);
    rest += std::strspn(rest, " ");
    start.path.assign(rest, std::strcspn(rest, "\n"));
    if (is_readable_file(region)) {
      found.push_back(std::move(region));
    }
  }
  return found;
}

std::vector<FileRegion> query_regions(std::span<const uintptr_t> addresses) {
  std::vector<FileRegion> found;
  for (const uintptr_t address : addresses) {
    if (address == 0 || (!found.empty() && address < found.back().end)) {
      continue;
    }
    if (std::optional<FileRegion> region = query_region(address)) {
      found.push_back(std::move(*region));
    }
  }
  std::erase_if(found, std::not_fn(is_readable_file));
  return found;
}

/// The part, from `address` on, of the region that holds it, if that is a readable file.
std::optional<FileRegion> file_region_from(uintptr_t address) {
  std::vector<FileRegion> found = file_regions_at({address});
  if (found.empty()) {
    return std::nullopt;
  }
  FileRegion& region = found[0];
  region.file.start.offset += address - region.begin;
  region.begin = address;
  return std::move(region);
}

}  // namespace

OpenFile::OpenFile(const char* path)
    : descriptor_(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

bool finds_files_quickly() {
  // An atomic and not a guarded static, whose lock a forked child could inherit held.
  static std::atomic<int> answer = -1;
  if (answer < 0) {
    RegionQuery query{.address = reinterpret_cast<uintptr_t>(&answer)};
    answer = ask_kernel(query) ? 1 : 0;
  }
  return answer == 1;
}

std::optional<FileRange> file_behind(uintptr_t address, size_t size) {
  std::optional<FileRegion> whole = file_region_from(address);
  // madvise and mlock on a part of a mapping split it into several regions.
  while (whole && whole->end - address < size) {
    std::optional<FileRegion> next = file_region_from(whole->end);
    if (!next) {
      return std::nullopt;
    }
    next->file.start.offset -= whole->end - address;
    if (next->file.start != whole->file.start || next->file.shared != whole->file.shared) {
      return std::nullopt;
    }
    whole->file.writable = whole->file.writable || next->file.writable;
    whole->end = next->end;
  }
  return whole ? std::optional(std::move(whole->file)) : std::nullopt;
}

std::vector<FileRegion> file_regions_at(std::vector<uintptr_t> addresses) {
  std::ranges::sort(addresses);
  if (finds_files_quickly()) {
    return query_regions(addresses);
  }
  return search_listed_regions([&](uintptr_t from) {
    const auto next = std::ranges::lower_bound(addresses, from);
    return next == addresses.end() ? std::nullopt : std::optional(*next);
  });
}

std::vector<FileRegion> all_file_regions() {
  return search_listed_regions([](uintptr_t from) { return std::optional(from); });
}

size_t page_size() {
  return static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

bool for_each_written_page(uintptr_t address, size_t size, c10::function_ref<void(size_t)> visit) {
  // The page map has one word for each page. A written page is in memory or in swap, and is not
  // a file's.
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62U;
  constexpr uint64_t kOfFile = uint64_t{1} << 61U;
  constexpr size_t kWordsAtOnce = 8192;
  const OpenFile page_map(kPageMap);
  const size_t page = page_size();
  const size_t pages = (size + page - 1) / page;
  std::vector<uint64_t> words(std::min(pages, kWordsAtOnce));
  for (size_t done = 0; done < pages;) {
    const ssize_t bytes = pread(page_map.descriptor(), words.data(),
                                std::min(pages - done, words.size()) * sizeof(uint64_t),
                                static_cast<off_t>((address / page + done) * sizeof(uint64_t)));
    if (bytes <= 0) {
      return false;
    }
    for (size_t i = 0; i < static_cast<size_t>(bytes) / sizeof(uint64_t); ++i, ++done) {
      if ((words[i] & kPresentOrSwapped) != 0 && (words[i] & kOfFile) == 0) {
        visit(done * page);
      }
    }
  }
  return true;
}

bool is_mapped_only_here(uintptr_t address) {
  constexpr uint64_t kExclusive = uint64_t{1} << 56U;
  uint64_t word = 0;
  const auto offset = static_cast<off_t>(address / page_size() * sizeof(word));
  return pread(OpenFile(kPageMap).descriptor(), &word, sizeof(word), offset) > 0 &&
         (word & kExclusive) != 0;
}

}  // namespace tde
