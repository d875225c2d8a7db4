// ArrayView, the one description of foreign memory. Every protocol makes one, validate() checks
// it, and everything after that trusts it.
#pragma once

#include <ATen/dlpack.h>

#include <optional>
#include <vector>

#include "copy/element.h"
#include "core/interpreter.h"

namespace tde {

/// Far above any real array, and low enough that no later sum or change of type overflows.
constexpr int64_t kMaxBytes = int64_t{1} << 57;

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

/// Elements at regular distances in one piece of memory.
struct Block {
  std::byte* data = nullptr;
  Dims shape;
  Dims strides;  ///< In bytes, of any sign.
  Element element;

  [[nodiscard]] Source source() const { return {data, strides, element}; }
  [[nodiscard]] int64_t ndim() const { return static_cast<int64_t>(shape.size()); }
  [[nodiscard]] bool empty() const { return is_empty(shape); }
};

/// A chunk of an array, or of one column of a table.
struct Part {
  Block block;
  int64_t row = 0;
  std::optional<int64_t> column;
};

struct ArrayView : Block {
  Protocol protocol = Protocol::Tensor;
  DLDevice device{kDLCPU, 0};  ///< Pinned memory is kDLCPU, and managed memory kDLCUDA.
  uint64_t handle_offset = 0;  ///< Where `data` is a Metal or OpenCL handle and not an address.
  bool read_only = false;
  bool exclusive = false;    ///< Made for this call and unknown to anyone else: as good as a copy.
  bool is_detached = false;  ///< May be a copy, so that a write would not reach the source.
  std::optional<DLPackVersion> dlpack_version;
  /// Set where torch would read the source item by item, to the dtype that it would infer.
  std::optional<ScalarType> sequence_type;
  /// If there are any, they hold the data: `data` is null, and `strides` only suggest a layout.
  /// They are in order of row, and those that start on one row are of one length.
  std::vector<Part> parts;
  Owner owner;

  [[nodiscard]] bool on_host() const { return device.device_type == kDLCPU; }
  [[nodiscard]] ScalarType natural_type() const { return sequence_type.value_or(element.type); }
};

/// The bytes that a block touches, relative to its `data`: [low, high).
struct Span {
  int64_t low = 0;
  int64_t high = 0;

  [[nodiscard]] int64_t size() const { return high - low; }
};

Span span_of(const Block& block);

/// Reverses each dimension whose stride is negative, and returns those dimensions.
Dims make_strides_positive(Block& block);

/// Raises ValueError unless `ndim` is possible. Call it before reading that many extents.
void validate_ndim(int64_t ndim, Protocol protocol);

/// Raises ValueError, naming the field, unless every size and address can be computed safely.
/// Fills in row-major strides if there are none.
void validate(Block& block, Protocol protocol);

/// Strides for row-major order, in units of `size`. `shape` has been validated.
Dims row_major_strides(IntArrayRef shape, int64_t size);

/// "(2, 3)", as Python prints a shape.
std::string tuple_text(IntArrayRef values);
/// "[2][3]".
std::string index_text(IntArrayRef index);

}  // namespace tde
