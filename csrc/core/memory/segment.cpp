#include "core/memory/segment.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/error.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "core/memory/anonymous_file.h"
#include "core/memory/leased_storage.h"
#include "runtime/interpreter.h"

namespace tde {
namespace {

// A slot's count is three numbers in one word: the storages over it, the references under way, and
// how often it has been taken, which tells a stale reference from a live one.
constexpr uint64_t kOneStorage = 1;
constexpr uint64_t kOneReference = uint64_t{1} << 22U;
constexpr uint64_t kOneTaking = uint64_t{1} << 44U;
constexpr uint64_t kUsers = kOneTaking - 1;
constexpr uint64_t kReferences = kUsers & ~(kOneReference - 1);

std::atomic<uint64_t> forks_made = 0;
std::atomic<uint64_t> forks_descended = 0;
[[maybe_unused]] const int segment_fork_handlers =
    pthread_atfork([] { ++forks_made; }, nullptr, [] { ++forks_descended; });

[[noreturn]] void refuse_shared_memory(int64_t bytes) {
  const std::string cause = c10::utils::str_error(errno);
  fail(PyExc_OSError, "cannot get ", bytes, " bytes of shared memory for a batch: ", cause,
       "; free some memory, raise the process's limits, or lower batch_size, prefetch_factor or "
       "num_workers");
}

}  // namespace

/// The counts follow it.
struct Segment::Header {
  uint64_t token;
  std::atomic<uint64_t> is_retired;
};

/// One count of a slot, which may be given up on any thread.
class Segment::Lease final : public c10::intrusive_ptr_target {
 public:
  Lease(std::shared_ptr<Segment> segment, int64_t slot) : segment(std::move(segment)), slot(slot) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() override {
    if (is_inherited()) {
      return;
    }
    if (forks_made != forks_made_) {
      segment->retire();  // A child has a copy of the storage that no count knows of.
    }
    segment->count(slot) -= kOneStorage;
    if (segment->on_unwanted_ != nullptr && segment->is_retired()) {
      segment->on_unwanted_();
    }
  }

  [[nodiscard]] bool is_inherited() const { return forks_descended != forks_descended_; }

  const std::shared_ptr<Segment> segment;
  const int64_t slot;

 private:
  uint64_t forks_made_ = forks_made;
  uint64_t forks_descended_ = forks_descended;
};

std::shared_ptr<Segment> Segment::create(int64_t slots, int64_t slot_bytes) {
  std::random_device random;
  auto segment = std::make_shared<Segment>(
      Address{getpid(), -1, uint64_t{random()} << 32U | random(), slots, slot_bytes});
  const int descriptor = create_anonymous_file("torch_dlpack_ext", segment->total_bytes());
  segment->address_.descriptor = segment->descriptor_ = descriptor;
  if (descriptor < 0) {
    refuse_shared_memory(segment->total_bytes());
  }
  segment->commit(0, segment->header_bytes());
  segment->map(descriptor);
  segment->header().token = segment->address_.token;
  segment->committed_.resize(slots);
  return segment;
}

std::shared_ptr<Segment> Segment::open(const Address& address, AskForDescriptor ask,
                                       void (*on_unwanted)()) {
  auto segment = std::make_shared<Segment>(address);
  segment->on_unwanted_ = on_unwanted;
  const std::string path = c10::str("/proc/", address.process, "/fd/", address.descriptor);
  int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  const std::string cause =
      descriptor < 0 ? c10::utils::str_error(errno) : "it is another file now";
  if (descriptor < 0) {
    descriptor = ask(address.process, address.descriptor);
  }
  const auto close_file = c10::make_scope_exit([descriptor] { close(descriptor); });
  uint64_t token = 0;
  if (descriptor < 0 || pread(descriptor, &token, sizeof(token), 0) != sizeof(token) ||
      token != address.token) {
    fail(PyExc_OSError, "cannot map a batch from process ", address.process,
         ", which must be alive until its batch is received: ", path, ": ", cause);
  }
  segment->map(descriptor);
  segment->received_.resize(address.slots,
                            c10::weak_intrusive_ptr(c10::intrusive_ptr<c10::StorageImpl>()));
  return segment;
}

bool Segment::can_be_opened() {
  // A process that has changed its user hides its descriptors.
  std::error_code no_proc;
  return prctl(PR_GET_DUMPABLE) == 1 &&
         std::filesystem::read_symlink("/proc/self", no_proc) == std::to_string(getpid());
}

Segment::~Segment() {
  if (memory_ != nullptr) {
    munmap(memory_, total_bytes());
  }
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

void Segment::map(int descriptor) {
  void* memory = mmap(nullptr, total_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) {
    refuse_shared_memory(total_bytes());
  }
  memory_ = static_cast<std::byte*>(memory);
}

void Segment::commit(int64_t offset, int64_t bytes) const {
  while (fallocate(descriptor_, 0, offset, bytes) != 0) {
    if (errno != EINTR) {
      refuse_shared_memory(bytes);
    }
    check_signals();
  }
}

int64_t Segment::header_bytes() const {
  constexpr int64_t kPage = 4096;
  const auto used = static_cast<int64_t>(sizeof(Header) + address_.slots * sizeof(uint64_t));
  return (used + kPage - 1) / kPage * kPage;
}

Segment::Header& Segment::header() const {
  return *reinterpret_cast<Header*>(memory_);
}

std::atomic<uint64_t>& Segment::count(int64_t slot) const {
  return reinterpret_cast<std::atomic<uint64_t>*>(memory_ + sizeof(Header))[slot];
}

bool Segment::is_retired() const {
  return header().is_retired != 0;
}

void Segment::retire() {
  header().is_retired = 1;
}

bool Segment::is_free(int64_t slot) const {
  // A lease retires the segment before it gives up its count, so they are read the other way round.
  return (count(slot) & kUsers) == 0 && !is_retired();
}

int64_t Segment::find_free() const {
  for (int64_t slot = 0; slot < address_.slots; ++slot) {
    if (is_free(slot)) {
      return slot;
    }
  }
  return -1;
}

bool Segment::is_unused() const {
  return std::none_of(&count(0), &count(0) + address_.slots,
                      [](const auto& each) { return (each & kUsers) != 0; });
}

bool Segment::has_references_under_way() const {
  return std::any_of(&count(0), &count(0) + address_.slots,
                     [](const auto& each) { return (each & kReferences) != 0; });
}

int64_t Segment::trim(int64_t kept) {
  // Neighbours go together, as a page is freed only if the hole covers all of it.
  for (int64_t slot = 0; slot < address_.slots; ++slot) {
    const int64_t first = slot;
    int64_t freed = 0;
    for (; slot < address_.slots && kept <= 0 && is_free(slot); ++slot) {
      freed += std::exchange(committed_[slot], 0);
    }
    if (freed > 0) {
      fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(first),
                offset_of(slot) - offset_of(first));
    } else if (slot < address_.slots && is_free(slot)) {
      kept -= committed_[slot];
    }
  }
  return kept;
}

c10::Storage Segment::take(int64_t slot, int64_t bytes) {
  count(slot) += kOneTaking + kOneStorage;
  c10::Storage storage = lend(slot, bytes);
  if (bytes > committed_[slot]) {
    commit(offset_of(slot) + committed_[slot], bytes - committed_[slot]);
    committed_[slot] = bytes;
  }
  return storage;
}

uint64_t Segment::send(int64_t slot) {
  return count(slot).fetch_add(kOneReference) & ~kUsers;
}

c10::Storage Segment::receive(int64_t slot, uint64_t ticket, int64_t bytes) {
  uint64_t before = count(slot);
  do {
    if ((before & ~kUsers) != ticket || (before & kReferences) == 0) {
      fail(PyExc_ValueError, "a batch from a worker can be received only once");
    }
  } while (!count(slot).compare_exchange_weak(before, before - kOneReference + kOneStorage));
  c10::Storage storage = lend(slot, bytes);
  if (c10::Storage earlier(received_[slot].lock()); earlier && earlier.data() == storage.data()) {
    return earlier;
  }
  received_[slot] = storage.getWeakStorageImpl();
  return storage;
}

c10::Storage Segment::lend(int64_t slot, int64_t bytes) {
  return leased_storage(memory_ + offset_of(slot), bytes,
                        c10::make_intrusive<Lease>(shared_from_this(), slot), /*resizable=*/true);
}

std::pair<Segment*, int64_t> Segment::slot_of(const c10::Storage& storage) {
  const Lease* lease = lease_of<Lease>(storage.data_ptr());
  if (lease == nullptr || lease->is_inherited()) {
    return {nullptr, 0};
  }
  return {lease->segment.get(), lease->slot};
}

}  // namespace tde
