// Drives the copy engine's threads from several callers at once, for ThreadSanitizer to watch. It
// stands alone, because the sanitizer cannot follow the locks of an interpreter that is not built
// with it. .ci/release builds and runs it.
#include <ATen/Parallel.h>

#include <atomic>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "copy/engine.h"
#include "copy/normalisation.h"
#include "copy/range_check.h"
#include "image/resizing.h"

namespace {

using namespace tde;

constexpr int64_t kRows = 600;
constexpr int64_t kColumns = 701;
std::atomic<int> failures = 0;

void expect(bool holds, const char* what) {
  if (!holds) {
    std::printf("wrong: %s\n", what);
    ++failures;
  }
}

void exercise(int32_t seed) {
  std::vector<int32_t> source(kRows * kColumns);
  std::iota(source.begin(), source.end(), seed);
  std::vector<float> result(source.size());
  const auto* from = reinterpret_cast<const std::byte*>(source.data());
  auto* to = reinterpret_cast<std::byte*>(result.data());
  const Dims shape{kRows, kColumns};
  const Dims by_rows{kColumns * 4, 4};
  const Dims by_columns{4, kRows * 4};
  const Input input{from, by_rows, {ScalarType::Int}};

  copy::copy(shape, {to, by_rows, ScalarType::Float}, input, nullptr);
  expect(std::ranges::equal(source, result), "a cast");
  copy::copy(shape, {to, by_columns, ScalarType::Float}, input, nullptr);
  expect(result[kRows - 1] == static_cast<float>(source[(kRows - 1) * kColumns]), "a transpose");
  const Coefficients terms(2, {0.0}, {1.0});
  copy::copy(shape, {to, by_rows, ScalarType::Float, false, {&terms}}, input, nullptr);
  expect(result.back() == static_cast<float>(2 * source.back()), "normalising");

  copy::Batch batch;
  const int64_t step = 4;
  for (int64_t row = 0; row < kRows; ++row) {
    batch.add(kColumns, {to + row * by_rows[0], step, ScalarType::Float},
              {from + row * by_rows[0], step, input.element});
  }
  batch.run(nullptr);
  expect(std::ranges::equal(source, result), "a batch");

  const image::Work work{.source = {from, kRows, kColumns, 4, by_rows[0], 4, 1, {ScalarType::Byte}},
                         .height = kRows / 2,
                         .width = kColumns / 2,
                         .window = {0, 0, kRows / 2, kColumns / 2},
                         .flip = false,
                         .filter = image::Filter::Bicubic,
                         .antialias = true,
                         .height_first = seed % 2 == 0};
  const auto resizing = image::computed(work);
  const Dims by_pixels{kColumns / 2 * 16, 16, 4};
  std::vector<float> alone = result;
  resizing->write({reinterpret_cast<std::byte*>(alone.data()), by_pixels, ScalarType::Float}, 0,
                  resizing->parts());
  copy::compute({to, by_pixels, ScalarType::Float}, resizing, nullptr);
  expect(alone == result, "resizing");

  const auto outside = copy::find_outside(shape, input, copy::range_of(ScalarType::Short), nullptr);
  expect(outside && (*outside)[0] * kColumns + (*outside)[1] == 32768 - seed, "a range check");
  try {
    copy::schedule(64, int64_t{1} << 24, nullptr,
                   [](int64_t, int64_t) { throw std::runtime_error(""); });
    expect(false, "an exception");
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is what should happen.
  }
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): any exception is a failure.
  at::set_num_threads(5);
  std::vector<std::jthread> callers;
  for (int32_t seed = 0; seed < 3; ++seed) {
    callers.emplace_back([seed] {  // NOLINT(performance-inefficient-vector-operation)
      for (int turn = 0; turn < 20; ++turn) {
        exercise(seed + turn);
      }
    });
  }
  callers.clear();
  return failures == 0 ? 0 : 1;
}
