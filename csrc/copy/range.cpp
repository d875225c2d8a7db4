#include "copy/range.h"

#include <cmath>
#include <limits>

namespace tde::copy {

Range range_of(ScalarType type) {
  return visit_number_type(type, []<class T>(std::type_identity<T>) -> Range {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      const auto lowest = static_cast<double>(Limits::min());
      const double above = std::ldexp(1.0, Limits::digits);
      return {Limits::min(), Limits::max(), std::min(lowest, std::nextafter(lowest - 1, 0.0)),
              std::nextafter(above, 0.0)};
    }
    return {};
  });
}

bool Range::covers(ScalarType type) const {
  if (!c10::isIntegralType(type, /*includeBool=*/true)) {
    return false;
  }
  const Range values = range_of(type);
  return lowest <= values.lowest && values.highest <= highest;
}

}  // namespace tde::copy
