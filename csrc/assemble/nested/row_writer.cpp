#include "assemble/nested/row_writer.h"

#include <atomic>

#include "core/convert/transfer.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {

void RowWriter::aim(std::byte* data, IntArrayRef strides, Affine affine) {
  // Numbers that are to be normalised are first read as doubles.
  if (bool(affine) != bool(affine_)) {
    numbers_ = NumberStore(affine ? ScalarType::Double : type_, rules_);
  }
  affine_ = affine;
  data_ = data;
  strides_.assign(strides.begin(), strides.end());
  data_if_like_model_ = nullptr;
}

const std::shared_ptr<const StandIn>& RowWriter::stand_in() {
  if (!stand_in_ && reads_back_ && !affine_) {
    stand_in_ = std::make_shared<const StandIn>(StandIn{result_->storage(), strides_, type_});
  }
  return stand_in_;
}

Target RowWriter::target(IntArrayRef at) {
  return {address(at), IntArrayRef(strides_).slice(at.size()), type_, rounds_through_double(rules_),
          affine_.part(at)};
}

/// The other threads read the items without the GIL. That is safe because this thread holds it
/// throughout, and runs no Python code.
int64_t RowWriter::share_numbers(PyObject* const* items, int64_t count, KindSet kinds,
                                 IntArrayRef at) {
  constexpr int64_t kTrial = 1024;
  constexpr int64_t kTrafficPerItem = 48;  // Its pointer, its object and its element.
  std::byte* const out = address(at);
  const int64_t distance = step(at);
  // Most lists that hold anything else show it early, and are not worth waking a thread for.
  if (const int64_t done = numbers_.store_run(items, kTrial, kinds, out, distance); done < kTrial) {
    return done;
  }
  std::atomic<int64_t> stop = count;
  copy::schedule(
      count - kTrial, count * kTrafficPerItem, nullptr, [&](int64_t first, int64_t last) {
        first += kTrial;
        last += kTrial;
        if (first >= stop) {
          return;
        }
        const int64_t end = first + numbers_.store_run(items + first, last - first, kinds,
                                                       out + first * distance, distance);
        for (int64_t earliest = stop; end < last && end < earliest;) {
          earliest = stop.compare_exchange_weak(earliest, end) ? end : earliest;
        }
      });
  return stop;
}

int64_t RowWriter::normalise_numbers(PyObject* const* items, int64_t count, KindSet kinds,
                                     IntArrayRef at) {
  std::array<double, 512> values;
  const int64_t done =
      numbers_.store_run(items, std::min(count, std::ssize(values)), kinds,
                         reinterpret_cast<std::byte*>(values.data()), sizeof(double));
  store_values(values.data(), ScalarType::Double, done, at, 0);
  return done;
}

void RowWriter::store_values(const void* values, ScalarType type, int64_t count, IntArrayRef at,
                             int64_t skipped) {
  if (!is_aimed()) {
    return;
  }
  const int64_t from_stride = size_of(type);
  const int64_t to_stride = step(at);
  const Affine affine = affine_.part(at, /*kept=*/at.empty() ? 0 : 1).part(skipped, /*kept=*/1);
  // They stand for Python numbers, which are doubles first under any rules.
  copy::copy(count,
             {address(at) + skipped * to_stride, to_stride, type_, /*through_double=*/true, affine},
             {static_cast<const std::byte*>(values), from_stride, {type}}, nullptr);
}

void RowWriter::store_number(py::handle number, IntArrayRef at, Locator locate) {
  flush();
  ElementBytes value;
  numbers_.store(number, value.data(), locate);
  if (affine_) {
    return store_values(value.data(), ScalarType::Double, 1, at, 0);
  }
  std::memcpy(address(at), value.data(), size_of(type_));
}

void RowWriter::store_range(int64_t first, int64_t step, int64_t count, IntArrayRef at) {
  std::array<int64_t, 512> values;
  for (int64_t done = 0; done < count; done += std::ssize(values)) {
    const int64_t length = std::min(count - done, std::ssize(values));
    for (int64_t i = 0; i < length; ++i) {
      values[i] = first + (done + i) * step;
    }
    store_values(values.data(), ScalarType::Long, length, at, done);
  }
}

void RowWriter::store_array(const ArrayView& view, IntArrayRef at) {
  if (is_aimed()) {
    transfer(view, target(at));
  }
}

bool RowWriter::enqueue(const Block& block, IntArrayRef at) {
  if (batch_.full()) {
    flush();
  }
  data_if_like_model_ = nullptr;
  if (at.empty()) {  // It is a whole row, and the next row may have another shape.
    return batch_.add_unless_short(block.shape, target(at), block.input());
  }
  batch_.add(block.shape, target(at), block.input());
  return true;
}

void RowWriter::queue_view(py::handle producer, ArrayView&& view, IntArrayRef at, Locator locate) {
  if (is_aimed() && view.computed) {
    if (computed_.full()) {
      flush();
    }
    data_if_like_model_ = nullptr;
    computed_.add(target(at), std::move(view.computed), locate(at));
  } else if (!is_aimed() || !enqueue(view, at)) {
    return;
  }
  owners_.push_back(std::move(view.owner));
  queued_class_ = queued_.empty() ? Py_TYPE(producer.ptr()) : nullptr;
}

void RowWriter::queue_array(py::handle array, Kind kind, const Block& block, IntArrayRef at,
                            Owner owner) {
  if (!is_aimed() || !enqueue(block, at)) {
    return;
  }
  queued_.push_back(hold(array));
  queued_class_ = nullptr;
  if (kind == Kind::Tensor) {
    owners_.push_back(std::move(owner));
  }
  const bool has_own_terms = affine_.axis >= 0 && affine_.axis < std::ssize(at);
  if (kind != Kind::NumPyScalar && !has_own_terms &&
      !may_not_fit(block.element.type, type_, rules_)) {
    data_if_like_model_ = kind == Kind::Tensor ? data_if_like_tensor : data_if_like_ndarray;
    model_depth_ = at.size();
  }
}

int64_t RowWriter::queue_alike(PyObject* const* items, int64_t count, IntArrayRef at) {
  if (data_if_like_model_ == nullptr || at.size() != model_depth_) {
    return 0;
  }
  const py::handle model = queued_.back();
  std::byte* const out = address(at);
  const int64_t distance = step(at);
  int64_t done = 0;
  for (; done < count && !batch_.full() && Py_TYPE(items[done]) == Py_TYPE(model.ptr()); ++done) {
    const std::byte* data = data_if_like_model_(model, items[done]);
    if (data == nullptr) {
      break;
    }
    batch_.add_like_last(out + done * distance, data);
    if (data_if_like_model_ == data_if_like_tensor) {
      owners_.push_back(hold_storage(unpack_tensor(items[done])));
    } else {
      queued_.push_back(hold(items[done]));
    }
  }
  return done;
}

void RowWriter::flush() {
  data_if_like_model_ = nullptr;
  queued_class_ = nullptr;
  if (!queued_.empty() || !owners_.empty()) {
    if (guard_) {
      guard_();
    }
    batch_.run(without_gil);
    computed_.run(without_gil);
    queued_.clear();
    owners_.clear();
  }
}

}  // namespace tde
