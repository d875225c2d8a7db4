// How the copy engine is told where values are and how they are stored.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tde {

using c10::IntArrayRef;
using c10::ScalarType;
using Dims = c10::SmallVector<int64_t, 6>;

enum class Encoding : uint8_t {
  Native,
  Swapped,      ///< The other byte order.
  Bits,         ///< One bit a bool. Strides count bits, and Element::detail is the first bit.
  LooseBool,    ///< Known to have other bytes than 1 for true, so never shared.
  PaddedPairs,  ///< Each half of a float4 pair has its own byte, Element::detail bytes apart.
};

struct Element {
  ScalarType type = ScalarType::Undefined;
  Encoding encoding = Encoding::Native;
  bool conjugate = false;  ///< A tensor's conj bit.
  bool negate = false;     ///< A tensor's neg bit; floating and complex types only.
  int64_t detail = 0;

  bool operator==(const Element&) const = default;
};

/// One element of any dtype, at the start of these bytes.
using ElementBytes = std::array<std::byte, sizeof(c10::complex<double>)>;

/// Whether elements must be unpacked before they can be moved or converted.
inline bool is_packed(const Element& element) {
  return element.encoding == Encoding::Bits || element.encoding == Encoding::PaddedPairs;
}

/// The values that a copy reads. Strides, here and in Target, are in bytes and of any sign. No
/// alignment is assumed anywhere in the engine.
struct Input {
  const std::byte* data;
  IntArrayRef strides;
  Element element;
};

class Coefficients;

/// Says that each value x is written as (x * scale - mean[k]) / std[k]. The element's k is `first`,
/// plus its index along `axis` if there is one.
struct Affine {
  const Coefficients* coefficients = nullptr;  ///< Null if values are left as they are.
  int64_t axis = -1;
  int64_t first = 0;

  explicit operator bool() const { return coefficients != nullptr; }
  bool operator==(const Affine&) const = default;

  /// For the part of the array that starts at the leading indices `at`. The last `kept` of those
  /// axes remain axes of the part, and the others are dropped.
  [[nodiscard]] Affine part(IntArrayRef at, int64_t kept = 0) const {
    const int64_t dropped = std::ssize(at) - kept;
    return {coefficients, axis >= dropped ? axis - dropped : -1,
            first + (axis >= 0 && axis < std::ssize(at) ? at[axis] : 0)};
  }
};

/// Where a copy writes, and as what.
struct Target {
  std::byte* data;
  IntArrayRef strides;
  ScalarType type;
  /// Whether a wide integer becomes a double on its way to a floating `type`, and so is rounded
  /// twice.
  bool through_double = false;
  Affine affine{};  ///< If set, `type` is a real floating type, and the input is real.
};

inline bool is_empty(IntArrayRef shape) {
  return std::find(shape.begin(), shape.end(), 0) != shape.end();
}

/// Whether elements of `size` bytes follow one another, in row-major order.
inline bool is_row_major(IntArrayRef shape, IntArrayRef strides, int64_t size) {
  for (size_t d = shape.size(); d-- > 0; size *= shape[d]) {
    if (shape[d] > 1 && strides[d] != size) {
      return false;
    }
  }
  return true;
}

inline int64_t size_of(ScalarType type) {
  return static_cast<int64_t>(c10::elementSize(type));
}

/// The size of one real number of `type`, of which a complex element has two.
inline int64_t part_size_of(ScalarType type) {
  return size_of(type) / (c10::isComplexType(type) ? 2 : 1);
}

/// Not bool.
inline bool is_integer(ScalarType type) {
  return c10::isIntegralType(type, /*includeBool=*/false);
}

template <class T>
[[gnu::always_inline]] inline T load(const void* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

template <class T>
[[gnu::always_inline]] inline void store(void* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

/// Returns `visit(std::type_identity<T>{})` for the C++ type of a number type, and a
/// value-initialised result for the opaque ones (quantized, packed and bits types).
template <class Visitor>
auto visit_number_type(ScalarType type, Visitor visit) {
#define TDE_CASE(T, Name) \
  case ScalarType::Name:  \
    return visit(std::type_identity<T>{});
  switch (type) {
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(TDE_CASE)
    TDE_CASE(uint16_t, UInt16)
    TDE_CASE(uint32_t, UInt32)
    TDE_CASE(uint64_t, UInt64)
    default:
      return decltype(visit(std::type_identity<float>{})){};
  }
#undef TDE_CASE
}

/// Returns `visit(Word{})` for the unsigned type of `size` bytes: 1, 2, 4 or 8.
template <class Visitor>
auto visit_word(int64_t size, Visitor visit) {
  switch (size) {
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    case 8:
      return visit(uint64_t{});
    default:
      return visit(uint8_t{});
  }
}

inline bool is_number_type(ScalarType type) {
  return visit_number_type(type, [](auto) { return true; });
}

}  // namespace tde
