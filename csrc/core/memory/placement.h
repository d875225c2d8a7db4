// Placement, the one owner of where a result lives and of how it gets there.
//
// A result that we fill ourselves is allocate()d on the host, written through its pointer, and then
// deliver()ed. One whose values only ATen can produce goes through convert().
#pragma once

#include <ATen/core/Tensor.h>

#include "core/model/block.h"

namespace tde {

class Placement {
 public:
  /// The kind of host memory that a result is assembled in.
  enum class Memory : uint8_t {
    Heap,
    Reused,  ///< The heap, by way of the cache in core/memory/batch_cache.h.
    Pinned,
    Shared,   ///< Between processes, as a DataLoader worker's batch must be, in torch's own way.
    Segment,  ///< The same, but mapped once and reused, by way of core/memory/segment_pool.h.
  };

  explicit Placement(c10::Device device = c10::kCPU, Memory memory = Memory::Heap,
                     bool non_blocking = false)
      : device_(device), memory_(memory), non_blocking_(non_blocking) {}

  [[nodiscard]] c10::Device device() const { return device_; }
  /// False for the meta device, whose results need only allocate_on_device().
  [[nodiscard]] bool needs_values() const { return !device_.is_meta(); }
  /// Whether a host source that needs no work is better given to convert() than copied on the host
  /// first. It is not if the transfer must leave the caller free to change it.
  [[nodiscard]] bool uploads_directly() const;

  /// A host tensor to fill, made below the dispatcher so that no mode sees it half written.
  /// `strides` are in elements, and row-major if there are none. One that is bound for an
  /// accelerator is pinned, so that it gets there in one transfer.
  [[nodiscard]] at::Tensor allocate(IntArrayRef shape, ScalarType type,
                                    IntArrayRef strides = {}) const;
  /// Heap memory for a reader that has to decode or join its source. A tensor may come to own it.
  [[nodiscard]] static c10::DataPtr allocate_bytes(size_t bytes);
  /// Announces a filled tensor to the modes, and moves it to the device.
  [[nodiscard]] at::Tensor deliver(at::Tensor filled) const;

  /// An uninitialised tensor on the device itself, made through the dispatcher.
  [[nodiscard]] at::Tensor allocate_on_device(IntArrayRef shape, ScalarType type,
                                              IntArrayRef strides = {}) const;
  /// Brings any tensor here as `type`, through ATen. Unless `copy`, it may be returned as it is.
  [[nodiscard]] at::Tensor convert(const at::Tensor& tensor, ScalarType type, bool copy) const;
  /// For a result that ATen has put together, and so may not be in the host memory asked for.
  [[nodiscard]] at::Tensor settle(at::Tensor result) const;

 private:
  [[nodiscard]] at::Tensor move(const at::Tensor& tensor, ScalarType type, bool copy,
                                bool non_blocking) const;
  /// Pinned memory for a result on its way to a device, or null if it is not to be pinned.
  [[nodiscard]] c10::Storage staging_storage(size_t bytes) const;

  c10::Device device_;
  Memory memory_;
  /// Whether a move to a device may return before it ends. One to the host never does.
  bool non_blocking_;
};

/// Where the caller of a batch call wants its results.
struct PlaceOptions {
  std::optional<c10::Device> device{};
  bool pin_memory = false;
  bool non_blocking = false;

  [[nodiscard]] Placement::Memory memory() const;
  /// For a result whose source is on `home`, where it stays unless the caller has said otherwise.
  /// The host never waits on behalf of a source that is on a device.
  [[nodiscard]] Placement from(c10::Device home) const {
    return Placement(device.value_or(home), memory(),
                     non_blocking || !(home.is_cpu() || home.is_meta()));
  }
};

/// While it lives, the batch calls of this thread build their results in `memory`. That is how the
/// functions that a Collator calls come to write where its batch is going.
class BatchMemory {
 public:
  /// Host results that are `bound_for` a device are pinned as if they were sent there at once.
  explicit BatchMemory(Placement::Memory memory, c10::Device bound_for = c10::kCPU);
  BatchMemory(const BatchMemory&) = delete;
  BatchMemory& operator=(const BatchMemory&) = delete;
  ~BatchMemory();

 private:
  friend class Placement;
  friend struct PlaceOptions;

  Placement::Memory memory_;
  c10::Device bound_for_;
  BatchMemory* outer_;
  /// The pinned storages made meanwhile, which nobody will change while they are being sent.
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> pinned_;
};

/// A host tensor over the start of `storage`, with `strides` in elements.
at::Tensor tensor_over(c10::Storage storage, IntArrayRef shape, IntArrayRef strides,
                       ScalarType type);

}  // namespace tde
