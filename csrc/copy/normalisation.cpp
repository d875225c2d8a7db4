#include "copy/normalisation.h"

#include <cmath>

namespace tde {
namespace {

/// The values that pass through the buffers between two steps at one time.
constexpr int64_t kNormalBlock = 512;

bool suits_float(double value) {
  constexpr double kLargest = 1e30;
  return value == 0 || (std::abs(value) < kLargest && std::abs(value) > 1 / kLargest);
}

}  // namespace

Coefficients::Coefficients(double scale, c10::ArrayRef<double> mean,
                           c10::ArrayRef<double> deviation)
    : count_(std::max(std::ssize(mean), std::ssize(deviation))),
      scale_(scale),
      fit_float_(suits_float(scale) && std::ranges::all_of(mean, suits_float) &&
                 std::ranges::all_of(deviation, suits_float)) {
  const int64_t length = count_ == 1 ? 1 : count_ + kNormalBlock;
  wide_.mean.resize(length);
  wide_.factor.resize(length);
  for (int64_t k = 0; k < length; ++k) {
    wide_.mean[k] = k < std::ssize(mean) ? mean[k] : wide_.mean[k - mean.size()];
    wide_.factor[k] =
        k < std::ssize(deviation) ? 1 / deviation[k] : wide_.factor[k - deviation.size()];
  }
  if (fit_float_) {
    narrow_ = {{wide_.mean.begin(), wide_.mean.end()}, {wide_.factor.begin(), wide_.factor.end()}};
  }
}

namespace copy {

Normalisation::Normalisation(const Element& from, ScalarType to, const Coefficients& coefficients,
                             bool varies)
    : coefficients_(&coefficients),
      varies_(varies),
      is_wide_(!fits_in_float(from.type) || to == ScalarType::Double || !coefficients.fit_float_),
      input_(is_wide_                        ? ScalarType::Double
             : from.type == ScalarType::Byte ? ScalarType::Byte
                                             : ScalarType::Float),
      output_(to == ScalarType::Double ? ScalarType::Double : ScalarType::Float),
      from_size_(size_of(from.type)),
      to_size_(size_of(to)),
      before_(from, input_),
      after_({output_}, to),
      kernel_(kernels().find_normal_step(input_, to, varies)) {}

bool Normalisation::read_in_place(int64_t step) {
  if (step != 4 || input_ != ScalarType::Byte || varies_) {
    return false;
  }
  from_size_ = step;
  kernel_ = kernels().find_channel_step();
  return true;
}

NormalTerms Normalisation::terms(int64_t k) const {
  const Coefficients& all = *coefficients_;
  return is_wide_ ? NormalTerms{all.scale_, &all.wide_.mean[k], &all.wide_.factor[k]}
                  : NormalTerms{all.scale_, &all.narrow_.mean[k], &all.narrow_.factor[k]};
}

void Normalisation::operator()(std::byte* to, const std::byte* from, int64_t count,
                               int64_t k) const {
  const bool is_direct = !varies_ && before_.is_identity() && after_.is_identity();
  const int64_t block = is_direct ? count : kNormalBlock;
  alignas(kCacheLine) std::array<std::byte, kNormalBlock * sizeof(double)> widened;
  alignas(kCacheLine) std::array<std::byte, kNormalBlock * sizeof(float)> unrounded;
  for (int64_t done = 0; done < count; done += block) {
    const int64_t length = std::min(block, count - done);
    const std::byte* in = from + done * from_size_;
    std::byte* out = to + done * to_size_;
    if (!before_.is_identity()) {
      before_(widened.data(), in, length);
      in = widened.data();
    }
    kernel_(after_.is_identity() ? out : unrounded.data(), in, length, terms(k));
    if (!after_.is_identity()) {
      after_(out, unrounded.data(), length);
    }
    k = varies_ ? (k + length) % coefficients_->count() : k;
  }
}

}  // namespace copy
}  // namespace tde
