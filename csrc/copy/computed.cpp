#include "copy/computed.h"

#include <utility>

namespace tde::copy {

constexpr int64_t kUnitCost = int64_t{4} << 10;

void ComputedBatch::add(const Target& to, std::shared_ptr<const Computed> from,
                        std::string sample) {
  const int64_t earlier = jobs_.empty() ? 0 : jobs_.back().end_unit;
  const int64_t units = from->cost() / kUnitCost + 1;
  jobs_.push_back(
      {std::move(from), to, Dims(to.strides), std::move(sample), earlier, earlier + units});
}

void ComputedBatch::Job::write_units(int64_t first, int64_t last) const {
  // A part is written with the unit in which it starts.
  const auto part_at = [&](int64_t unit) {
    const __int128_t done = std::clamp(unit, first_unit, end_unit) - first_unit;
    const int64_t units = end_unit - first_unit;
    return static_cast<int64_t>((done * from->parts() + units - 1) / units);
  };
  Target whole = to;
  whole.strides = strides;
  try {
    if (part_at(first) < part_at(last)) {
      from->write(whole, part_at(first), part_at(last));
    }
  } catch (const std::bad_alloc&) {
    throw OutOfScratch(sample);
  }
}

void ComputedBatch::run(Runner runner) {
  const std::vector<Job> jobs = std::exchange(jobs_, {});
  const int64_t units = jobs.empty() ? 0 : jobs.back().end_unit;
  schedule(units, units * kUnitCost, runner, [&](int64_t first, int64_t last) {
    for (auto job = std::ranges::upper_bound(jobs, first, {}, &Job::end_unit);
         job != jobs.end() && job->first_unit < last; ++job) {
      job->write_units(first, last);
    }
  });
}

}  // namespace tde::copy
