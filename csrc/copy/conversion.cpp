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

/// Converts complex numbers as twice as many real ones.
template <ScalarType To, ScalarType From>
void cast_parts(std::byte* to, const std::byte* from, int64_t count) {
  Conversion({From}, To)(to, from, 2 * count);
}

template <ScalarType A, ScalarType B>
Step parts_step(ScalarType to_part) {
  return to_part == A ? cast_parts<A, B> : cast_parts<B, A>;
}

/// One step from `from` to `to`, or null if there is none.
Step direct_step(ScalarType to, ScalarType from) {
  if (!c10::isComplexType(from) || !c10::isComplexType(to)) {
    return kernels().find_cast(to, from);
  }
  const ScalarType part = c10::toRealValueType(to);
  if (from != c10::kComplexHalf && to != c10::kComplexHalf) {
    return parts_step<c10::kFloat, c10::kDouble>(part);
  }
  return from == c10::kComplexFloat || to == c10::kComplexFloat
             ? parts_step<c10::kHalf, c10::kFloat>(part)
             : parts_step<c10::kHalf, c10::kDouble>(part);
}

/// The next type on the way between two that have no direct step. ATen passes through the same
/// ones, so the values are rounded as often as they are there.
ScalarType next_type(ScalarType to, ScalarType from) {
  if (c10::isComplexType(from)) {
    return c10::toRealValueType(from);
  }
  if (to == c10::kComplexDouble && (from == c10::kLong || from == c10::kUInt64)) {
    return c10::kDouble;
  }
  return to == c10::kComplexHalf && (from == c10::kFloat || from == c10::kDouble) ? c10::kHalf
                                                                                  : c10::kFloat;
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
    if (to == c10::kBool) {  // Any library's bools may hold other bytes than 0 and 1.
      add(kernels().find_cast(to, to));
    }
    return;
  }
  TORCH_CHECK_TYPE(is_number_type(from.type) && is_number_type(to), "cannot convert ", from.type,
                   " values to ", to);
  ScalarType type = from.type;
  const auto pass_to = [&](ScalarType next) {
    add(kernels().find_cast(next, type));
    type = next;
  };
  if (through_double && is_integer(type) && from_size_ >= 4 && to != c10::kDouble &&
      !c10::isIntegralType(to, /*includeBool=*/true)) {
    pass_to(c10::kDouble);
  }
  Step last = direct_step(to, type);
  for (; last == nullptr; last = direct_step(to, type)) {
    pass_to(next_type(to, type));
  }
  add(last);
}

void Conversion::run_chain(std::byte* to, const std::byte* from, int64_t count) const {
  constexpr int64_t kBlock = 512;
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
