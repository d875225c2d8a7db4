#include "sources/arrow/gather.h"

namespace tde::arrow {
namespace {

using Stretches = std::vector<Stretch>;

/// Adds some rows to the last stretch if they start inside it or at its end, and else as a new one.
/// Returns how many of them are new.
int64_t add_stretch(Stretches& all, Stretch rows) {
  if (rows.count == 0) {
    return 0;
  }
  if (all.empty() || rows.start < all.back().start || rows.start > all.back().end()) {
    all.push_back({rows.start, 0});
  }
  const int64_t added = std::max<int64_t>(rows.end() - all.back().end(), 0);
  all.back().count += added;
  return added;
}

void store_integer(const Column& column, std::byte* data, int64_t row, int64_t value) {
  visit_word(column.stride,
             [&]<class Word>(Word) { store(data + row * sizeof(Word), static_cast<Word>(value)); });
}

/// Makes one array of some stretches of another. Unless its rows have a fixed size, the stretches
/// are in order and apart, so that every new offset is at most the old one and fits its type.
class Gatherer {
 public:
  Gatherer(const Column& column, const Array& array, const Stretches& rows, Arena& structs,
           Arena& buffers)
      : column_(column), array_(array), rows_(rows), structs_(structs), buffers_(buffers) {}

  Array* gather() {
    using Form = Column::Form;
    require_rows(array_, 0, 0);
    Array* out = structs_.make<Array>(1);
    for (const Stretch& each : rows_) {
      require_rows(array_, each.start, each.count);
      length_ = product(1, length_ + each.count);
    }
    out->length = length_;
    if (length_ == 0 || column_.form == Form::Nulls || column_.form == Form::Opaque) {
      return out;
    }
    if (column_.form == Form::Runs) {
      gather_runs(*out);
      return out;
    }
    out->n_buffers = column_.form == Form::StringViews ? std::max<int64_t>(array_.n_buffers, 3) : 3;
    out->buffers = structs_.make<const void*>(out->n_buffers);
    if (const std::byte* validity = validity_from(array_, 0)) {
      out->null_count = -1;
      out->buffers[0] = gather_bits(validity);
    }
    Stretches items;
    switch (column_.form) {
      case Form::FixedList:
      case Form::Struct: {
        const int64_t width = column_.form == Form::Struct ? 1 : column_.width;
        for (const Stretch& each : rows_) {
          add_stretch(items,
                      {product(array_.offset + each.start, width), product(each.count, width)});
        }
        gather_items(*out, items);
        break;
      }
      case Form::List:
        out->buffers[1] = gather_offsets(items);
        gather_items(*out, items);
        break;
      case Form::Strings:
        out->buffers[1] = gather_offsets(items);
        out->buffers[2] = gather_text(items);
        break;
      case Form::ListView:
        out->buffers[1] = gather_entries(1);
        out->buffers[2] = gather_entries(2);
        out->n_children = array_.n_children;
        out->children = array_.children;
        break;
      case Form::StringViews:
        out->buffers[1] = gather_entries(1);
        for (int64_t index = 2; index < out->n_buffers; ++index) {
          out->buffers[index] = buffer(array_, index);
        }
        break;
      default:
        out->buffers[1] = gather_entries(1);
        out->dictionary = array_.dictionary;
    }
    return out;
  }

 private:
  const std::byte* gather_bits(const std::byte* bits) {
    const Chunk from{.validity = bits, .first = array_.offset};
    std::byte* out = buffers_.make((length_ + 7) / 8);
    int64_t at = 0;
    for (const Stretch& each : rows_) {
      for (int64_t row = each.start; row < each.end(); ++row, ++at) {
        out[at / 8] |= std::byte{!from.lacks(row)} << (at % 8);
      }
    }
    return out;
  }

  /// For a buffer with one entry for each row.
  const std::byte* gather_entries(int64_t index) {
    const std::byte* from = data_from(column_, array_, 0, array_.offset + array_.length, index);
    if (column_.element.encoding == Encoding::Bits) {
      return gather_bits(from);
    }
    return column_.stride == 0
               ? nullptr
               : join(from + product(array_.offset, column_.stride), rows_, column_.stride);
  }

  /// Also notes the items or bytes that the rows hold.
  const std::byte* gather_offsets(Stretches& items) {
    const Chunk from{.data = data_from(column_, array_, array_.offset, array_.length + 1)};
    std::byte* out = buffers_.make(product(length_ + 1, column_.stride));
    int64_t at = 0;
    int64_t total = 0;
    int64_t end = 0;
    for (const Stretch& each : rows_) {
      for (int64_t row = each.start; row < each.end(); ++row) {
        const int64_t start = column_.integer(from, row);
        const int64_t before = std::exchange(end, column_.integer(from, row + 1));
        if (start < before || end < start || end > kMaxBytes) {
          malformed("offsets decrease or are out of range at row ", row);
        }
        total += add_stretch(items, {start, end - start});
        store_integer(column_, out, ++at, total);
      }
    }
    return out;
  }

  const std::byte* gather_text(const Stretches& bytes) {
    return join(heap_of(column_, array_, bytes.empty() ? 0 : bytes.back().end()), bytes, 1);
  }

  void gather_items(Array& out, const Stretches& items) {
    require_children(array_, std::ssize(column_.children));
    out.n_children = array_.n_children;
    out.children = structs_.make<Array*>(out.n_children);
    for (int64_t i = 0; i < out.n_children; ++i) {
      out.children[i] = gather_child(column_.children[i], i, items);
    }
  }

  void gather_runs(Array& out) {
    const Column& ends = column_.children[1];
    Stretches values;
    std::vector<int64_t> new_ends;
    int64_t done = 0;
    for (const Stretch& each : rows_) {
      const Stretch entries{array_.offset + each.start, each.count};
      const Stretch runs = runs_over(column_, array_, entries);
      const Array& stored = *array_.children[0];
      const Chunk from{.data = data_from(ends, stored, stored.offset, runs.end())};
      for (int64_t run = runs.start; run < runs.end(); ++run) {
        new_ends.resize(new_ends.size() + add_stretch(values, {run, 1}));
        new_ends.back() = done + std::min(ends.integer(from, run), entries.end()) - entries.start;
      }
      done += each.count;
    }
    std::byte* data = buffers_.make(std::ssize(new_ends) * ends.stride);
    for (int64_t run = 0; run < std::ssize(new_ends); ++run) {
      store_integer(ends, data, run, new_ends[run]);
    }
    Array* stored = structs_.make<Array>(1);
    stored->length = std::ssize(new_ends);
    stored->n_buffers = 2;
    stored->buffers = structs_.make<const void*>(2);
    stored->buffers[1] = data;
    out.n_children = 2;
    out.children = structs_.make<Array*>(2);
    out.children[0] = stored;
    out.children[1] = gather_child(column_.children[0], 1, values);
  }

  Array* gather_child(const Column& child, int64_t index, const Stretches& rows) {
    return Gatherer(child, *array_.children[index], rows, structs_, buffers_).gather();
  }

  /// Copies stretches of entries of `size` bytes, one after the other.
  const std::byte* join(const std::byte* from, const Stretches& stretches, int64_t size) {
    int64_t count = 0;
    for (const Stretch& each : stretches) {
      count += each.count;
    }
    std::byte* const out = buffers_.make(product(count, size));
    std::byte* next = out;
    for (const Stretch& each : stretches) {
      next = std::copy_n(from + product(each.start, size), each.count * size, next);
    }
    return out;
  }

  const Column& column_;
  const Array& array_;
  const Stretches& rows_;
  Arena& structs_;
  Arena& buffers_;
  int64_t length_ = 0;
};

}  // namespace

Picked keep_picked(Column& column, const Array& values, Arena& buffers) {
  Chunk& chunk = column.chunks.back();
  const Column& child = column.children[0];
  std::vector<std::pair<Stretch, int64_t>> picks;
  picks.reserve(chunk.length);
  for (int64_t row = 0; row < chunk.length; ++row) {
    if (const Stretch pick = picked_by(column, row); pick.count > 0 && !chunk.lacks(row)) {
      picks.emplace_back(pick, row);
    }
  }
  // Sorting lets rows share a value, which costs more than it saves if the values are small.
  if (!child.children.empty() || child.form == Column::Form::Strings) {
    std::ranges::sort(picks, {}, [](const auto& each) { return each.first.start; });
  }
  std::byte* starts = buffers.make(chunk.length * column.stride);
  Stretches rows;
  int64_t total = 0;
  for (const auto& [pick, row] : picks) {
    total += add_stretch(rows, pick);
    store_integer(column, starts, row, total - (rows.back().end() - pick.start));
  }
  chunk.data = starts;
  Picked picked{rows.size() == 1 ? rows.front() : Stretch{0, total}};
  if (rows.size() > 1) {
    picked.gathered = Gatherer(child, values, rows, picked.structs, buffers).gather();
  }
  return picked;
}

}  // namespace tde::arrow
