#include "core/memory/segment_pool.h"

#include <sys/resource.h>

#include <array>
#include <bit>
#include <map>
#include <ranges>
#include <unordered_map>

#include "core/memory/placement.h"
#include "core/memory/segment.h"
#include "core/model/plain_tensor.h"
#include "runtime/interpreter.h"

namespace tde {
namespace {

/// Slots are a power of two in size, but only the part that has been used takes memory.
constexpr int64_t kSmallestSlot = 64;
/// Small slots share a segment, which a consumer that keeps one of them keeps whole.
constexpr int64_t kSharedSegmentBytes = int64_t{2} << 20;
constexpr int64_t kMostSlots = 1024;
constexpr uint64_t kMostIdleBatches = 32;
/// By default a worker has two batches under way, and its loop holds one or two more.
constexpr int64_t kSpareBatches = 4;

/// Each segment takes a descriptor. Beyond this many, one that is not in present use is closed even
/// if its slots might yet come back, at twice this many new ones are made larger, and at three
/// times this many no more are made.
size_t most_kept_waiting() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<size_t>(descriptors.rlim_cur / 8, 128);
}

struct OwnSegment {
  std::shared_ptr<Segment> segment;
  uint64_t last_used = 0;  ///< In batches.
  /// It has many slots to save descriptors. It stays open while any is in use, so that the others
  /// can be trimmed.
  bool is_enlarged = false;
};

struct Segments {
  std::vector<OwnSegment> own;
  uint64_t batches = 0;
  /// The bytes of the batch being made and of the two before it, as an epoch's last may be short.
  std::array<int64_t, 3> batch_bytes{};
  bool is_idle = false;
  /// By process, and then by token.
  std::map<int, std::unordered_map<uint64_t, std::shared_ptr<Segment>>> mapped;
  uint64_t references_followed = 0;
};

/// Never destroyed, as a queue's thread may still be sending while static objects are.
Segments& all_segments = *new Segments();

/// The sizes and strides follow it.
struct Reference {
  Segment::Address address;
  int64_t slot;
  uint64_t ticket;
  int64_t bytes;
  int64_t offset;
  int32_t type;
  int16_t is_conj;
  int16_t is_neg;
};

void drop_retired_mappings() {
  for (auto& [process, segments] : all_segments.mapped) {
    std::erase_if(segments, [](const auto& entry) { return entry.second->is_retired(); });
  }
}

/// It needs no GIL. If Python's queue is full, an earlier call is likely to be in it.
void drop_retired_mappings_soon() {
  const auto drop = [](void* /*nothing*/) {
    drop_retired_mappings();
    return 0;
  };
  if (Py_IsInitialized() != 0) {
    Py_AddPendingCall(drop, nullptr);
  }
}

std::shared_ptr<Segment> mapping_of(const Segment::Address& address, KeepsMapped keeps_mapped,
                                    Segment::AskForDescriptor ask) {
  auto& mapped = all_segments.mapped;
  if (!mapped.contains(address.process) && !keeps_mapped(address.process)) {
    return Segment::open(address, ask, nullptr);
  }
  if (const auto found = mapped[address.process].find(address.token);
      found != mapped[address.process].end()) {
    return found->second;
  }
  drop_retired_mappings();
  std::shared_ptr<Segment> segment = Segment::open(address, ask, drop_retired_mappings_soon);
  return mapped[address.process][address.token] = std::move(segment);
}

void close_unwanted_segments() {
  size_t open = all_segments.own.size();
  const size_t most_open = most_kept_waiting();
  std::erase_if(all_segments.own, [&](const OwnSegment& each) {
    Segment& segment = *each.segment;
    const uint64_t idle = all_segments.batches - each.last_used;
    const bool is_unwanted = open > most_open && !each.is_enlarged
                                 ? idle > 2 && (idle > kMostIdleBatches || !segment.is_unused())
                                 : idle > kMostIdleBatches && segment.is_unused();
    if (!segment.is_retired() && !is_unwanted) {
      return false;
    }
    // Whoever is sent a reference, now or later, opens the segment through our descriptor.
    if (each.segment.use_count() > 1 || segment.has_references_under_way()) {
      return false;
    }
    segment.trim(0);  // The parent may keep it mapped for a while yet.
    segment.retire();
    --open;
    return true;
  });
}

}  // namespace

bool can_send_references() {
  return !all_segments.own.empty() || Segment::can_be_opened();
}

c10::Storage allocate_in_segment(int64_t bytes) {
  const auto slot_bytes =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(bytes, kSmallestSlot)));
  all_segments.batch_bytes.front() += bytes;
  all_segments.is_idle = false;
  int64_t slots_taken = 0;
  // Always searching in one order leaves any surplus idle, so that it is closed.
  for (OwnSegment& each : std::views::reverse(all_segments.own)) {
    if (each.segment->address().slot_bytes != slot_bytes) {
      continue;
    }
    if (const int64_t slot = each.segment->find_free(); slot >= 0) {
      each.last_used = all_segments.batches;
      return std::shared_ptr(each.segment)->take(slot, bytes);
    }
    slots_taken += each.segment->address().slots;
  }
  if (all_segments.own.size() >= 3 * most_kept_waiting()) {
    return {};
  }
  const bool is_enlarged = all_segments.own.size() >= 2 * most_kept_waiting();
  const int64_t slots =
      std::max(kSharedSegmentBytes / slot_bytes, is_enlarged ? 4 * (slots_taken + 1) : 1);
  const std::shared_ptr<Segment> segment = Segment::create(std::min(slots, kMostSlots), slot_bytes);
  c10::Storage storage = segment->take(0, bytes);
  all_segments.own.push_back({segment, all_segments.batches, is_enlarged});
  return storage;
}

bool is_in_own_segment(const at::Tensor& tensor) {
  const Segment* segment =
      tensor.has_storage() ? Segment::slot_of(tensor.storage()).first : nullptr;
  return segment != nullptr && segment->was_created_here();
}

void age_segments() {
  ++all_segments.batches;
  auto& bytes = all_segments.batch_bytes;
  bytes = {0, bytes[0], bytes[1]};
  close_unwanted_segments();
}

void trim_idle_segments() {
  if (!std::exchange(all_segments.is_idle, true)) {
    return;
  }
  close_unwanted_segments();
  int64_t kept = kSpareBatches * std::ranges::max(all_segments.batch_bytes);
  for (const OwnSegment& each : std::views::reverse(all_segments.own)) {
    kept = each.segment->trim(kept);
  }
}

std::optional<std::string> make_reference(const at::Tensor& tensor) {
  if (!is_plain_memory(tensor) || has_history(tensor) || !is_in_own_segment(tensor)) {
    return std::nullopt;
  }
  const auto [segment, slot] = Segment::slot_of(tensor.storage());
  const Reference reference{
      segment->address(),      slot,
      segment->send(slot),     static_cast<int64_t>(tensor.storage().nbytes()),
      tensor.storage_offset(), static_cast<int32_t>(tensor.scalar_type()),
      tensor.is_conj(),        tensor.is_neg()};
  std::string text(reinterpret_cast<const char*>(&reference), sizeof(reference));
  for (const IntArrayRef numbers : {tensor.sizes(), tensor.strides()}) {
    text.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t));
  }
  return text;
}

at::Tensor follow_reference(std::string_view text, KeepsMapped keeps_mapped,
                            Segment::AskForDescriptor ask) {
  constexpr uint64_t kReferencesBetweenSweeps = 16;
  if (text.size() < sizeof(Reference)) {
    fail(PyExc_ValueError, "expected a reference to a worker's batch");
  }
  const auto reference = load<Reference>(text.data());
  Dims numbers((text.size() - sizeof(Reference)) / sizeof(int64_t));
  std::memcpy(numbers.data(), text.data() + sizeof(Reference), numbers.size() * sizeof(int64_t));
  if (++all_segments.references_followed % kReferencesBetweenSweeps == 0) {
    drop_retired_mappings();
  }
  const size_t ndim = numbers.size() / 2;
  at::Tensor tensor =
      tensor_over(mapping_of(reference.address, keeps_mapped, ask)
                      ->receive(reference.slot, reference.ticket, reference.bytes),
                  IntArrayRef(numbers).slice(0, ndim), IntArrayRef(numbers).slice(ndim),
                  static_cast<ScalarType>(reference.type));
  tensor.unsafeGetTensorImpl()->set_storage_offset(reference.offset);
  tensor._set_conj(reference.is_conj != 0);
  tensor._set_neg(reference.is_neg != 0);
  return tensor;
}

void forget_segments_of(int process) {
  all_segments.mapped.erase(process);
}

void forget_all_segments() {
  all_segments.own.clear();
  all_segments.mapped.clear();
}

}  // namespace tde
