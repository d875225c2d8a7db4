#include "core/convert/share_or_copy.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/accumulate.h>

namespace tde {
namespace {

/// Whether a tensor on `actual` satisfies a request for `wanted`, which may have no index.
bool satisfies(c10::Device actual, c10::Device wanted) {
  if (actual == wanted || actual.type() != wanted.type() || actual.is_cpu() || actual.is_meta()) {
    return actual == wanted;  // torch copies to "cpu:0", as it would to another device.
  }
  return actual ==
         (wanted.has_index() ? wanted : c10::impl::VirtualGuardImpl(wanted.type()).getDevice());
}

/// Whether the block's stride is `strides` elements along every dimension that is stepped along.
bool lies_as(const Block& block, IntArrayRef strides) {
  for (size_t d = 0; d < strides.size() && !block.empty(); ++d) {
    if (block.shape[d] > 1 && block.strides[d] != strides[d] * size_of(block.element.type)) {
      return false;
    }
  }
  return true;
}

const char* obstacle_to_sharing(const Candidate& source, const Request& request) {
  if (source.obstacle != nullptr) {
    return source.obstacle;
  }
  if (request.dtype.value_or(source.type) != source.type) {
    return "another dtype was asked for";
  }
  if (request.device && !satisfies(source.device, *request.device)) {
    return "another device was asked for";
  }
  if (!request.strides.empty() && !lies_as(*source.block, request.strides)) {
    return "it is not dense in that dim_order";
  }
  if (request.memory == Placement::Memory::Segment) {
    return "it is to be sent to another process";
  }
  return request.memory == Placement::Memory::Pinned ? "pinned memory was asked for" : nullptr;
}

/// Whether copying the whole span on the first write would take far more than the values do.
bool is_thinly_spread(int64_t values, int64_t span) {
  constexpr int64_t kSmallestSpan = int64_t{1} << 20;
  constexpr int64_t kSpanPerValue = 16;
  return span >= kSmallestSpan && span / kSpanPerValue >= values;
}

/// How to keep writes from read-only host memory. The usual answer asks nothing of the kernel, so
/// that a row of a mapped file converts as fast as any array.
Decision protect(const Block& block) {
  const int64_t span = span_of(block).size();
  const int64_t values = c10::multiply_integers(block.shape) * size_of(block.element.type);
  const bool is_thin = is_thinly_spread(values, span);
  if (compat::kHasMaterializer && !is_thin) {
    return {Action::ShareUntilWritten};
  }
  if (auto mapping =
          PrivateMapping::of(block.data, span, /*copy_size=*/values, /*must_follow=*/true)) {
    return {Action::ShareMapped, nullptr, std::move(mapping)};
  }
  if (is_thin) {
    return {Action::Copy, "it is read-only, and its values are spread thinly over a large span"};
  }
  return {Action::Copy, "it is read-only, and copying on the first write needs torch 2.13"};
}

Decision cheapest_way(const Candidate& source, const Request& request) {
  const char* obstacle = obstacle_to_sharing(source, request);
  const bool is_private = source.provenance == Provenance::Private;
  if (request.copy == CopyMode::Always) {
    const bool adopts =
        obstacle == nullptr && is_private && has_strides_of_copy(*source.block, request);
    return {adopts ? Action::Adopt : Action::Copy,
            source.obstacle != nullptr ? source.obstacle : request.why_always};
  }
  if (obstacle != nullptr) {
    return {Action::Copy, obstacle};
  }
  if (is_private || (source.provenance == Provenance::Copied && !source.read_only)) {
    return {Action::Share, "its library hands out a copy"};
  }
  if (!source.read_only || source.block->empty()) {
    return {Action::Share};
  }
  if (request.copy == CopyMode::Never || request.shares_read_only) {
    return {Action::ShareUnprotected};
  }
  if (!source.device.is_cpu()) {
    return {Action::Copy, "it is read-only, and on a device"};
  }
  return protect(*source.block);
}

}  // namespace

std::string cannot_alias_phrase(const Candidate& source, const Request& request) {
  if (request.device && !satisfies(source.device, *request.device)) {
    return c10::str("can't alias tensor from device '", source.device, "' to '", *request.device,
                    "'");
  }
  if (request.dtype.value_or(source.type) != source.type) {
    return c10::str("can't alias tensor with dtype '", source.type, "' into dtype '",
                    *request.dtype, "'");
  }
  return {};
}

bool has_strides_of_copy(const Block& block, const Request& request) {
  const int64_t size = size_of(block.element.type);
  return std::ranges::equal(request.strides.empty() ? strides_of_copy(block) : request.strides,
                            block.strides, [size](int64_t a, int64_t b) { return a * size == b; });
}

const char* layout_obstacle(const ArrayView& view) {
  if (!view.is_one_block()) {
    return view.column ? "its data is in several chunks or columns" : "it has yet to be resized";
  }
  if (view.provenance == Provenance::Lent) {
    return "its library lends its memory only to be copied";
  }
  switch (view.element.encoding) {
    case Encoding::Swapped:
      return "its byte order is not the machine's";
    case Encoding::Bits:
      return "its bools are packed as bits";
    case Encoding::LooseBool:
      return "its bools may be bytes other than 0 and 1";
    case Encoding::PaddedPairs:
      return "its float4 values are padded to a byte each";
    case Encoding::Native:
      break;
  }
  if (view.empty()) {
    return nullptr;
  }
  const int64_t size = size_of(view.element.type);
  for (size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] < 0) {
      return "it has a negative stride";
    }
    if (view.shape[d] > 1 && (view.strides[d] & (size - 1)) != 0) {
      return "a stride is not a multiple of the element size";
    }
  }
  // The host's other types tolerate any address, and torch shares them.
  const bool needs_alignment = !view.on_host() || view.element.type == ScalarType::ComplexDouble;
  if (needs_alignment && reinterpret_cast<uintptr_t>(view.data) % size != 0) {
    return "its data is not aligned to the element size";
  }
  return nullptr;
}

Candidate candidate_of(const ArrayView& view) {
  return {layout_obstacle(view), view.element.type, device_of(view), &view,
          view.provenance,       view.read_only};
}

Decision decide(const Candidate& source, const Request& request) {
  Decision decision = cheapest_way(source, request);
  if (request.copy == CopyMode::Never && decision.copy_reason != nullptr) {
    decision.action = Action::Refuse;
  }
  return decision;
}

}  // namespace tde
