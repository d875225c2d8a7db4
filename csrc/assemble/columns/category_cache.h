// Remembers the category of each string or number that a column has shown so far, by its bytes, so
// that only the first row with each value needs a Python object.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "copy/element.h"

namespace tde {

class CategoryCache {
 public:
  static constexpr size_t kShortBytes = 16;

  /// A short value is told apart by its size and its two words alone. For a longer one the second
  /// word is a hash.
  struct Key {
    std::string_view bytes;
    uint64_t head = 0;
    uint64_t tail = 0;
  };

  /// `readable` is how many bytes may be read from the start of the value, if that is known.
  /// Reading past a short value spares a branch on its size, which the processor could not predict.
  [[gnu::always_inline]] static Key key_of(std::string_view bytes, size_t readable = 0) {
    if (bytes.size() > kShortBytes) {
      return {bytes, load<uint64_t>(bytes.data()), std::hash<std::string_view>()(bytes)};
    }
    if (readable >= kShortBytes) {
      const uint8_t* mask = kMask.data() + kShortBytes - bytes.size();
      return {bytes, load<uint64_t>(bytes.data()) & load<uint64_t>(mask),
              load<uint64_t>(bytes.data() + 8) & load<uint64_t>(mask + 8)};
    }
    std::array<char, kShortBytes> padded{};
    bytes.copy(padded.data(), bytes.size());
    return {bytes, load<uint64_t>(padded.data()), load<uint64_t>(padded.data() + 8)};
  }

  /// Negative if the value has not been added.
  [[nodiscard, gnu::always_inline]] int64_t find(const Key& key) const {
    return slots_[slot_of(key)].position;
  }

  /// The key's bytes must outlive the cache.
  void add(const Key& key, int64_t position) {
    slots_[slot_of(key)] = {key, position};
    if (++used_ * (slots_.size() < kMostSparseSlots ? 16 : 2) > slots_.size()) {
      shift_ -= 2;
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(slots_.size() * 4))) {
        if (slot.position >= 0) {
          slots_[slot_of(slot.key)] = slot;
        }
      }
    }
  }

 private:
  struct Slot {
    Key key;
    int64_t position = -1;
  };

  /// A small table is kept nearly empty, because every collision is a mispredicted branch.
  static constexpr size_t kMostSparseSlots = 4096;
  static constexpr int kFirstBits = 6;
  static constexpr std::array<uint8_t, 2 * kShortBytes> kMask{
      255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};

  /// The slot that has the key, or else the empty one where it belongs.
  [[nodiscard, gnu::always_inline]] size_t slot_of(const Key& key) const {
    const size_t size = key.bytes.size();
    const __uint128_t mixed =
        __uint128_t{key.head ^ 0x9E3779B97F4A7C15} * ((key.tail + size) ^ 0xD6E8FEB86659FD93);
    const uint64_t folded = static_cast<uint64_t>(mixed) ^ static_cast<uint64_t>(mixed >> 64);
    for (size_t at = (folded * 0x9E3779B97F4A7C15) >> shift_;;
         at = (at + 1) & (slots_.size() - 1)) {
      const Key& held = slots_[at].key;
      const uint64_t difference =
          (held.head ^ key.head) | (held.tail ^ key.tail) | (held.bytes.size() ^ size);
      if ((difference == 0 && (size <= kShortBytes || held.bytes == key.bytes)) ||
          slots_[at].position < 0) {
        return at;
      }
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(size_t{1} << kFirstBits);
  int shift_ = 64 - kFirstBits;
  size_t used_ = 0;
};

}  // namespace tde
