// Memory that processes share as a file with no name. It needs no /dev/shm, takes no memory until
// it is written, and is freed with its last descriptor and mapping however the processes end.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace tde {

/// A descriptor, or -1 with errno set. The file is sealed, so it cannot be cut short under a
/// mapping.
inline int create_anonymous_file(const char* label, int64_t bytes) {
  const int descriptor = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor >= 0 &&
      (fchmod(descriptor, S_IRUSR | S_IWUSR) != 0 || ftruncate(descriptor, bytes) != 0 ||
       fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0)) {
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
  }
  return descriptor;
}

}  // namespace tde
