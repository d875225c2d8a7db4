#include "copy/conversion.h"

#include <algorithm>

namespace tde::copy {
namespace {

/// Flips the sign of each part (real, imaginary) whose bit is set in `Which`.
template <class Word, int Parts, unsigned Which>
void flip_signs(std::byte* to, const std::byte* from, int64_t count) {
  constexpr auto sign = static_cast<Word>(Word{1} << (8 * sizeof(Word) - 1));
  for (int64_t i = 0; i < count; ++i) {
    for (unsigned part = 0; part < Parts; ++part) {
      const auto at = (i * Parts + part) * sizeof(Word);
      store<Word>(to + at, load<Word>(from + at) ^ (((Which >> part) & 1U) != 0 ? sign : 0));
    }
  }
}

Step sign_step(const Element& element) {
  return visit_word(part_size_of(element.type), [&]<class Word>(Word) -> Step {
    if (!c10::isComplexType(element.type)) {
      return flip_signs<Word, 1, 0b01>;
    }
    if (!element.negate) {
      return flip_signs<Word, 2, 0b10>;
    }
    return element.conjugate ? flip_signs<Word, 2, 0b01> : flip_signs<Word, 2, 0b11>;
  });
}

/// The type to pass through on the way, or `from` where there is no need of one.
ScalarType intermediate_type(ScalarType from, ScalarType to, bool through_double) {
  const bool inexact_to = !c10::isIntegralType(to, /*includeBool=*/true);
  if (through_double && inexact_to && to != ScalarType::Double && is_integer(from) &&
      size_of(from) >= 4) {
    return ScalarType::Double;
  }
  // ATen converts these through float too, and both halves have vector kernels.
  const bool narrow_float = to == ScalarType::Half || to == ScalarType::BFloat16;
  if (kernels().find_cast(to, from) == nullptr || (narrow_float && size_of(from) <= 2)) {
    return c10::isComplexType(from) ? ScalarType::ComplexFloat : ScalarType::Float;
  }
  return from;
}

}  // namespace

Conversion::Conversion(const Element& from, ScalarType to, bool through_double)
    : from_size_(size_of(from.type)), to_size_(size_of(to)) {
  if (from.encoding == Encoding::Swapped && from_size_ > 1) {
    add(kernels().find_byte_swap(from.type));
  }
  if (from.negate || (from.conjugate && c10::isComplexType(from.type))) {
    add(sign_step(from));
  }
  if (from.type == to) {
    if (from.encoding == Encoding::LooseBool) {
      add(kernels().find_cast(to, to));
    }
    return;
  }
  TORCH_CHECK_TYPE(is_number_type(from.type) && is_number_type(to), "cannot convert ", from.type,
                   " values to ", to);
  const ScalarType middle = intermediate_type(from.type, to, through_double);
  if (middle != from.type) {
    add(kernels().find_cast(middle, from.type));
  }
  add(kernels().find_cast(to, middle));
}

void Conversion::run_chain(std::byte* to, const std::byte* from, int64_t count) const {
  constexpr int64_t kBlock = 256;
  alignas(64) std::array<std::array<std::byte, kBlock * sizeof(c10::complex<double>)>, 2> between;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    const std::byte* in = from + done * from_size_;
    for (int step = 0; step < step_count_; ++step) {
      std::byte* out = step + 1 == step_count_ ? to + done * to_size_ : between[step % 2].data();
      steps_[step](out, in, length);
      in = out;
    }
  }
}

}  // namespace tde::copy
