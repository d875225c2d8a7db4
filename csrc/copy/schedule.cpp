#include "copy/schedule.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "copy/threads.h"

namespace tde::copy {
namespace {

/// About a tenth of a second of work, which is how long Ctrl-C may have to wait.
constexpr int64_t kStretchTraffic = int64_t{512} << 20;

/// Up to this much, one thread finishes before a second has started.
constexpr int64_t kThreadTraffic = int64_t{512} << 10;

/// More pieces even out the threads' shares, but each costs a little to start.
constexpr int64_t kPiecesPerThread = 32;
constexpr int64_t kLeastPieceTraffic = int64_t{128} << 10;

void spread(int64_t first, int64_t units, int64_t traffic,
            c10::function_ref<void(int64_t, int64_t)> work) {
  const int64_t threads =
      std::min({int64_t{at::get_num_threads()}, units, (traffic - 1) / kThreadTraffic + 1});
  const int64_t pieces =
      threads == 1 ? 1
                   : std::min({units, threads * kPiecesPerThread, traffic / kLeastPieceTraffic});
  // Whole cache lines, where the units are elements.
  const int64_t multiple = units / pieces >= 1024 ? 64 : 1;
  const auto start = [&](int64_t piece) {
    return first + (piece == pieces ? units : units * piece / pieces / multiple * multiple);
  };
  share_out(pieces, static_cast<int>(threads - 1),
            [&](uint32_t piece) { work(start(piece), start(piece + 1)); });
}

}  // namespace

void schedule(int64_t units, int64_t traffic, Runner runner,
              c10::function_ref<void(int64_t, int64_t)> work) {
  if (traffic < kLargeTraffic) {
    work(0, units);
    return;
  }
  const int64_t unit_traffic = std::max<int64_t>(1, traffic / units);
  const int64_t stretch_units = std::max<int64_t>(1, kStretchTraffic / unit_traffic);
  for (int64_t first = 0; first < units; first += stretch_units) {
    const int64_t count = std::min(units - first, stretch_units);
    const auto stretch = [&] { spread(first, count, count * unit_traffic, work); };
    if (runner != nullptr) {
      runner(stretch);
    } else {
      stretch();
    }
  }
}

}  // namespace tde::copy
