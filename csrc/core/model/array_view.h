// ArrayView, the one description of foreign memory. Every protocol makes one, validate() checks
// it, and everything after that trusts it. It says nothing of what is to become of the memory.
#pragma once

#include <ATen/dlpack.h>

#include <optional>

#include "copy/computed.h"
#include "core/model/column.h"
#include "runtime/interpreter.h"

namespace tde {

enum class Protocol : uint8_t {
  Tensor,
  NumPy,
  DLPack,
  CudaArrayInterface,
  Buffer,
  ArrayInterface,
  Arrow,
  ArrayMethod,
  Sequence,
};

/// As describe() reports it.
const char* name_of(Protocol protocol);

/// Where a view's memory came from, which says who else can see a write to it.
enum class Provenance : uint8_t {
  Own,        ///< It is the source's own memory.
  Lent,       ///< It is the source's own memory, which may be copied from but never shared.
  Uncertain,  ///< It is the source's own or a copy, and the protocol does not say which.
  Copied,     ///< The producer says that it is a copy.
  Private,    ///< It was made for this call, and nothing else refers to it.
};

struct ArrayView : Block {
  Protocol protocol = Protocol::Tensor;
  DLDevice device{kDLCPU, 0};  ///< Pinned memory is kDLCPU, and managed memory kDLCUDA.
  uint64_t handle_offset = 0;  ///< Where `data` is a Metal or OpenCL handle and not an address.
  bool read_only = false;
  /// Whether it is known that the memory's owner does not change it either. A tensor that stops
  /// sharing such memory has nothing to miss.
  bool frozen = false;
  Provenance provenance = Provenance::Own;
  std::optional<DLPackVersion> dlpack_version;
  /// Set if the values lie in several chunks or columns, to be read through Parts. Then `data` is
  /// null, and `strides` only suggest a layout for a copy.
  std::unique_ptr<Column> column;
  /// Set if the values are yet to be computed, from memory that `owner` keeps. Then `data` is null,
  /// and `strides` are those of a copy.
  std::shared_ptr<const copy::Computed> computed;
  Owner owner;

  [[nodiscard]] bool on_host() const { return device.device_type == kDLCPU; }
  /// Whether `data` and `strides` lead to the values.
  [[nodiscard]] bool is_one_block() const { return !column && !computed; }
};

/// A column, and what keeps its memory alive.
struct OwnedColumn {
  Column column;
  Owner owner;
};

/// Calls `visit` with each block that holds some of a host view's values, and with the row and the
/// column at which it starts. Values that are yet to be computed are put in scratch for this.
void for_each_block(const ArrayView& view,
                    c10::function_ref<void(const Block&, int64_t, int64_t)> visit);

/// The device of the tensor that shares `view`.
c10::Device device_of(const ArrayView& view);

/// Raises ValueError unless `ndim` is possible. Call it before reading that many extents.
void validate_ndim(int64_t ndim, Protocol protocol);

/// Raises ValueError, naming the field, unless every size and address can be computed safely.
/// Fills in row-major strides if there are none.
void validate(Block& block, Protocol protocol);

}  // namespace tde
