// A source whose values do not lie in memory, but are worked out as they are written.
#pragma once

#include <memory>
#include <new>
#include <string>
#include <vector>

#include "copy/element.h"
#include "copy/schedule.h"

namespace tde::copy {

class Computed {
 public:
  virtual ~Computed() = default;

  /// The work of writing every value, as the traffic of a plain copy that takes as long.
  [[nodiscard]] virtual int64_t cost() const = 0;
  /// How many parts are worth writing by themselves. The cuts have no say in any value.
  [[nodiscard]] virtual int64_t parts() const = 0;
  /// Writes the parts [first, last) to their places in `to`, which is the target of the whole.
  /// Several threads may call it at once.
  virtual void write(const Target& to, int64_t first, int64_t last) const = 0;
  /// Calls `visit` with the shape and the place of each block of memory that write() reads.
  virtual void for_each_input(c10::function_ref<void(IntArrayRef, const Input&)> visit) const = 0;
};

/// A job could not allocate its scratch.
struct OutOfScratch : std::bad_alloc {
  explicit OutOfScratch(std::string sample) : sample(std::move(sample)) {}
  std::string sample;
};

/// Gathers computed sources, so that threads can share their parts. Targets, and the memory that
/// the sources read, must stay valid until run().
class ComputedBatch {
 public:
  /// `sample` is what an error calls the source.
  void add(const Target& to, std::shared_ptr<const Computed> from, std::string sample);
  [[nodiscard]] bool full() const { return jobs_.size() >= 256; }
  /// Runs everything added, and empties the batch.
  void run(Runner runner);

 private:
  /// The threads share units of equal cost, of which each job has a whole number.
  struct Job {
    std::shared_ptr<const Computed> from;
    Target to;  ///< Its strides are the next member.
    Dims strides;
    std::string sample;
    int64_t first_unit;
    int64_t end_unit;

    void write_units(int64_t first, int64_t last) const;
  };

  std::vector<Job> jobs_;
};

inline void compute(const Target& to, std::shared_ptr<const Computed> from, Runner runner) {
  ComputedBatch batch;
  batch.add(to, std::move(from), "the image");
  batch.run(runner);
}

}  // namespace tde::copy
