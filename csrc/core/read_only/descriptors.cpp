#include "core/read_only/descriptors.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <future>
#include <unordered_map>
#include <vector>

namespace tde {
namespace {

/// Listing this many descriptors takes about as long as starting a thread.
constexpr int64_t kListedPerThread = 32;

/// What the process had open when it was last listed. Any entry may be stale.
struct DescriptorList {
  std::unordered_map<uint64_t, std::vector<int>> by_inode;
  /// The cost of that listing, less that of the threads which have since stood in for another.
  int64_t unpaid = 0;
};

DescriptorList list_descriptors() {
  DescriptorList list;
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir("/proc/self/fd"), close_folder);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    int descriptor = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), descriptor);
    if (struct stat file{}; fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode)) {
      list.by_inode[file.st_ino].push_back(descriptor);
    }
    ++list.unpaid;
  }
  return list;
}

/// Runs `work` on a thread with an empty table of descriptors. Locks belong to a table, so closing
/// a file there drops none. False if `work` says so, or if the system refuses.
bool with_own_descriptors([[maybe_unused]] c10::function_ref<bool()> work) {
#ifdef SYS_close_range
  const auto apart = [work] {
    constexpr unsigned kUnshare = 2;
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);  // A handler may need the process's descriptors.
    return syscall(SYS_close_range, 0U, ~0U, kUnshare) == 0 && work();
  };
  try {
    return std::async(std::launch::async, apart).get();
  } catch (const std::system_error&) {
    return false;
  }
#else
  return false;
#endif
}

}  // namespace

void with_descriptor_of(const FilePosition& wanted, c10::function_ref<bool(int)> use) {
  thread_local DescriptorList known;  // So there is no lock for a forked child to inherit.
  struct stat named{};
  const bool has_path = stat(wanted.path.c_str(), &named) == 0 && S_ISREG(named.st_mode);
  bool path_is_open = false;
  const auto use_known = [&](uint64_t inode) {
    const auto found = known.by_inode.find(inode);
    return found != known.by_inode.end() && std::ranges::any_of(found->second, [&](int descriptor) {
             struct stat file{};
             if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode) || file.st_ino != inode) {
               return false;
             }
             path_is_open |= has_path && file.st_dev == named.st_dev && inode == named.st_ino;
             return use(descriptor);
           });
  };
  // On some file systems, stat() and the list of mappings number a file differently.
  const auto use_open = [&] {
    return use_known(wanted.inode) ||
           (has_path && named.st_ino != wanted.inode && use_known(named.st_ino));
  };
  const auto use_path = [&] { return use(OpenFile(wanted.path.c_str()).descriptor()); };

  if (use_open()) {
    return;
  }
  known.unpaid -= kListedPerThread;
  if (has_path && known.unpaid > 0 && with_own_descriptors(use_path)) {
    return;
  }
  known = list_descriptors();
  if (!use_open() && has_path && !path_is_open) {
    use_path();
  }
}

}  // namespace tde
