// Share or copy: the one decision, which the constructors and export() act on and describe()
// reports.
#pragma once

#include <c10/core/Device.h>

#include "core/memory/placement.h"
#include "core/model/array_view.h"
#include "core/model/rules.h"
#include "core/read_only/private_mapping.h"

namespace tde {

enum class CopyMode : uint8_t { IfNeeded, Always, Never };

/// What the caller wants of the result. Whatever is left out stays as it is in the source.
struct Request {
  std::optional<ScalarType> dtype{};
  std::optional<c10::Device> device{};
  CopyMode copy = CopyMode::IfNeeded;
  Placement::Memory memory = Placement::Memory::Heap;
  bool non_blocking = false;
  /// Whether to share read-only memory as torch does, with no protection against a write.
  bool shares_read_only = false;
  Dims strides{};  ///< In elements, and dense.
  Rules rules = Rules::Cast;
  const char* why_always = "a copy was asked for";  ///< The reason to report for CopyMode::Always.

  /// Where a copy goes, for a source on `home`.
  [[nodiscard]] Placement placement(c10::Device home) const {
    return Placement(device.value_or(home), memory, non_blocking);
  }
};

/// What a batch call asks for an array that it shares if it can.
inline Request request_at(const PlaceOptions& place, ScalarType type) {
  return {.dtype = type,
          .device = place.device,
          .memory = place.memory(),
          .non_blocking = place.non_blocking};
}

/// What the decision needs to know of a source, be it foreign memory, a tensor or a list.
struct Candidate {
  /// Why the memory cannot be handed on as it lies, whatever is requested, or null if it can.
  const char* obstacle = nullptr;
  ScalarType type = ScalarType::Undefined;
  c10::Device device = c10::kCPU;
  /// Needed if strides are requested, or if either field below is set.
  const Block* block = nullptr;
  Provenance provenance = Provenance::Own;
  bool read_only = false;
};

/// The view must outlive the result.
Candidate candidate_of(const ArrayView& view);

enum class Action : uint8_t {
  Share,
  /// The source is read-only, so the first write moves the tensor to a private mapping of its file,
  /// or failing that to a copy.
  ShareUntilWritten,
  ShareMapped,  ///< The source is a read-only file, and writes go to the Decision's `mapping`.
  /// The source is read-only, but the caller, its device or its size rules out any protection.
  ShareUnprotected,
  Adopt,  ///< The memory is private, and already just what a copy would be.
  Copy,
  Refuse,  ///< A copy is needed, and the caller has ruled one out.
};

struct Decision {
  Action action;
  const char* copy_reason = nullptr;  ///< Null if the result will see the source's own memory.
  /// For ShareMapped. Only making a mapping shows whether one can be made.
  std::unique_ptr<PrivateMapping> mapping{};
};

Decision decide(const Candidate& source, const Request& request);

/// torch's phrase for refusing to share as another device or dtype, which callers match on. Empty
/// if the request changes neither.
std::string cannot_alias_phrase(const Candidate& source, const Request& request);

/// Whether the block lies just as the requested copy of it would.
bool has_strides_of_copy(const Block& block, const Request& request);

/// Why no tensor can describe the view's memory as it lies, or null if one can.
const char* layout_obstacle(const ArrayView& view);

}  // namespace tde
