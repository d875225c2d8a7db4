// Memory that a DataLoader worker writes batches to, and that the processes it sends them to map
// too.
//
// A segment is an anonymous file of equal slots, each for one tensor's storage. Its first pages
// hold a count for each slot, of the storages over it in any process and of the references to it
// that are on their way. The worker reuses a slot when that count is zero.
#pragma once

#include <c10/core/Storage.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>

namespace tde {

class Segment : public std::enable_shared_from_this<Segment> {
 public:
  /// What another process of the same user needs in order to map a segment.
  struct Address {
    int32_t process = 0;
    int32_t descriptor = -1;
    uint64_t token = 0;  ///< Random, as the other two can come to mean another file.
    int64_t slots = 0;
    int64_t slot_bytes = 0;
  };

  /// Raises OSError if the system refuses. No memory is committed yet.
  static std::shared_ptr<Segment> create(int64_t slots, int64_t slot_bytes);
  /// Gets a copy of another process's descriptor from that process itself, or returns -1.
  using AskForDescriptor = c10::function_ref<int(int process, int descriptor)>;
  /// Raises OSError if its maker has ended. `ask` is for a maker that /proc hides. `on_unwanted` is
  /// called, on any thread, when a storage over the segment is freed and the segment is retired.
  static std::shared_ptr<Segment> open(const Address& address, AskForDescriptor ask,
                                       void (*on_unwanted)());
  /// Whether other processes will be able to open() what this one creates.
  static bool can_be_opened();

  explicit Segment(const Address& address) : address_(address) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] bool was_created_here() const { return descriptor_ >= 0; }
  /// No slot of a retired segment is used again, so nobody need keep it mapped for later.
  [[nodiscard]] bool is_retired() const;
  void retire();

  // For the process that created it.
  /// The first slot that nothing refers to, or -1.
  [[nodiscard]] int64_t find_free() const;
  [[nodiscard]] bool is_unused() const;
  [[nodiscard]] bool has_references_under_way() const;
  /// Gives the memory of free slots back to the system, except for about the first `kept` bytes.
  /// Returns what is left of those.
  int64_t trim(int64_t kept);
  /// A storage over a free slot. Its memory is committed first, so that no write can fault.
  c10::Storage take(int64_t slot, int64_t bytes);
  /// Counts a reference that is to be sent, and returns the ticket that goes with it.
  uint64_t send(int64_t slot);

  /// Exchanges a reference for a storage. Raises ValueError if it has been exchanged already.
  c10::Storage receive(int64_t slot, uint64_t ticket, int64_t bytes);

  /// The segment and slot that a storage's memory is, or null if it is other memory.
  static std::pair<Segment*, int64_t> slot_of(const c10::Storage& storage);

 private:
  struct Header;
  class Lease;

  void map(int descriptor);
  void commit(int64_t offset, int64_t bytes) const;
  [[nodiscard]] int64_t header_bytes() const;
  [[nodiscard]] int64_t offset_of(int64_t slot) const {
    return header_bytes() + slot * address_.slot_bytes;
  }
  [[nodiscard]] int64_t total_bytes() const { return offset_of(address_.slots); }
  [[nodiscard]] bool is_free(int64_t slot) const;
  [[nodiscard]] Header& header() const;
  [[nodiscard]] std::atomic<uint64_t>& count(int64_t slot) const;
  /// Takes over one count of the slot.
  c10::Storage lend(int64_t slot, int64_t bytes);

  Address address_;
  int descriptor_ = -1;  ///< Open only in the creator, where others find it.
  std::byte* memory_ = nullptr;
  void (*on_unwanted_)() = nullptr;
  std::vector<int64_t> committed_;  ///< Bytes of each slot, in the creator.
  /// The storage last received for each slot, so that views of one storage arrive as such.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> received_;
};

}  // namespace tde
