#include "core/model/element_types.h"

#include <ATen/DLConvertor.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <bit>
#include <charconv>

namespace tde {

std::optional<ScalarType> type_of_kind(char kind, int64_t size) {
  constexpr ScalarType none = ScalarType::Undefined;
  const auto by_size = [size](std::array<ScalarType, 5> types) -> std::optional<ScalarType> {
    for (size_t i = 0; i < types.size(); ++i) {
      if (size == int64_t{1} << i && types[i] != none) {
        return types[i];
      }
    }
    return std::nullopt;
  };
  switch (kind) {
    case 'b':
      return by_size({c10::kBool, none, none, none, none});
    case 'i':
      return by_size({c10::kChar, c10::kShort, c10::kInt, c10::kLong, none});
    case 'u':
      return by_size({c10::kByte, c10::kUInt16, c10::kUInt32, c10::kUInt64, none});
    case 'f':
      return by_size({none, c10::kHalf, c10::kFloat, c10::kDouble, none});
    case 'c':
      return by_size({none, none, none, c10::kComplexFloat, c10::kComplexDouble});
    default:
      return std::nullopt;
  }
}

std::optional<ScalarType> type_of_numpy_name(std::string_view name) {
  using Alias = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Alias, 21> kAliases{{
      {"?", "b1"},      {"b", "i1"},    {"B", "u1"},   {"h", "i2"},    {"H", "u2"},
      {"i", "i4"},      {"I", "u4"},    {"l", "i8"},   {"L", "u8"},    {"q", "i8"},
      {"Q", "u8"},      {"e", "f2"},    {"f", "f4"},   {"d", "f8"},    {"F", "c8"},
      {"D", "c16"},     {"bool", "b1"}, {"int", "i8"}, {"half", "f2"}, {"float", "f8"},
      {"double", "f8"},
  }};
  if (const auto* alias = std::ranges::find(kAliases, name, &Alias::first);
      alias != kAliases.end()) {
    name = alias->second;
  }
  const std::string_view word = name.substr(0, name.find_first_of("0123456789"));
  int64_t size = 0;
  const char* end = name.data() + name.size();
  if (word.empty() || std::from_chars(name.data() + word.size(), end, size).ptr != end) {
    return std::nullopt;
  }
  // A letter is followed by a size in bytes, and a word by one in bits.
  if (word.size() == 1) {
    return type_of_kind(word[0], size);
  }
  const bool is_known = word == "int" || word == "uint" || word == "float" || word == "complex";
  return is_known && size % 8 == 0 ? type_of_kind(word[0], size / 8) : std::nullopt;
}

Encoding encoding_of_order(char order, ScalarType type) {
  const bool foreign =
      std::endian::native == std::endian::little ? order == '>' || order == '!' : order == '<';
  return foreign && size_of(type) > 1 ? Encoding::Swapped : Encoding::Native;
}

DLDataType dlpack_type(ScalarType type) {
  static std::array<DLDataType, c10::NumScalarTypes> known{};  // Guarded by the GIL.
  DLDataType& entry = known.at(static_cast<size_t>(type));
  if (entry.bits == 0) {
    entry = at::getDLDataType(at::Tensor(at::detail::empty_cpu({0}, type)));
  }
  return entry;
}

DLDevice dlpack_device(c10::Device device) {
  return device.is_cpu() ? DLDevice{kDLCPU, 0} : at::torchDeviceToDLDevice(device);
}

std::optional<ScalarType> type_of_dlpack(DLDataType dtype) {
  try {
    const ScalarType type = at::toScalarType(dtype);
    const DLDataType back = dlpack_type(type);
    return back.bits == dtype.bits && back.lanes == dtype.lanes ? std::optional(type)
                                                                : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

ScalarType promote(ScalarType a, ScalarType b) {
  if (a == b || b == ScalarType::Bool) {
    return a;
  }
  if (a == ScalarType::Bool) {
    return b;
  }
  if (is_integer(a) && is_integer(b) && !c10::isSignedType(a) && !c10::isSignedType(b)) {
    return size_of(a) > size_of(b) ? a : b;
  }
  const auto stand_in = [](ScalarType type) {
    if (c10::isBarebonesUnsignedType(type)) {
      return type == ScalarType::UInt16 ? ScalarType::Int : ScalarType::Long;
    }
    return c10::isFloat8Type(type) ? ScalarType::Float : type;
  };
  return c10::promoteTypes(stand_in(a), stand_in(b));
}

ScalarType promote_columns(ScalarType a, ScalarType b) {
  const ScalarType type = promote(a, b);
  if (is_integer(type)) {
    const bool has_uint64 = a == ScalarType::UInt64 || b == ScalarType::UInt64;
    return has_uint64 && type != ScalarType::UInt64 ? ScalarType::Double : type;
  }
  const ScalarType integer = is_integer(a) ? a : b;
  if (!is_integer(integer) || size_of(integer) == 1) {
    return type;
  }
  return promote(type, size_of(integer) == 2 ? ScalarType::Float : ScalarType::Double);
}

}  // namespace tde
