#include "core/columns/decoder.h"

#include <bit>

#include "copy/engine.h"
#include "copy/range_check.h"

namespace tde {
namespace {

/// Nulls are filled while the values around them are still in the first-level cache.
constexpr int64_t kValuesPerBlock = 1024;

/// The bits [first, first + count) as the low ones of a word. `count` is at most 56.
uint64_t bits_at(const std::byte* bits, int64_t first, int64_t count) {
  uint64_t word = 0;
  const int64_t bytes = (first % 8 + count + 7) / 8;
  if (bytes >= 7) {
    word = load<uint32_t>(bits + first / 8) | uint64_t{load<uint32_t>(bits + first / 8 + bytes - 4)}
                                                  << (8 * (bytes - 4));
  } else {
    std::memcpy(&word, bits + first / 8, bytes);
  }
  return word >> (first % 8);
}

}  // namespace

Stretch resolve_row(const Column& column, size_t chunk, int64_t row) {
  const Column* level = &column;
  for (; level->form != Column::Form::Nulls; level = &level->children.front()) {
    const Chunk& rows = level->chunks[chunk];
    if (rows.lacks(row)) {
      break;
    }
    if (level->form == Column::Form::Dictionary) {
      row = level->integer(rows, row);
    } else if (level->form == Column::Form::Runs) {
      row = level->run_of(chunk, row);
    } else {
      return {level, row, 1};
    }
  }
  return {level, 0, 0};
}

const Column& null_column() {
  static const Column column = [] {
    Column nulls;
    nulls.form = Column::Form::Nulls;
    return nulls;
  }();
  return column;
}

ColumnValues::ColumnValues(const Column& leaf, ScalarType type, const FillValue& nulls)
    : leaf_(leaf),
      type_(type),
      size_(size_of(type)),
      nulls_(nulls),
      is_contiguous_(leaf.form == Column::Form::Numbers && !is_packed(leaf.element) &&
                     leaf.stride == size_of(leaf.element.type)),
      conversion_(leaf.element, type) {}

ArrayView ColumnValues::view_of(size_t chunk, int64_t first, int64_t count) const {
  ArrayView view;
  static_cast<Block&>(view) = Parts(leaf_).block(static_cast<int64_t>(chunk), 0, first, count);
  return view;
}

bool ColumnValues::is_suspect(const Column& values, size_t chunk) const {
  for (const Column* level = &values; !nulls_.is_given(); level = &level->children.front()) {
    const Chunk& rows = level->chunks[chunk];
    if (level->count_nulls(rows, 0, rows.length) > 0) {
      return true;
    }
    if (level == &leaf_) {
      break;
    }
  }
  if (leaf_.form == Column::Form::Nulls || !may_not_fit(leaf_.element.type, type_, Rules::Exact)) {
    return false;
  }
  const ArrayView all = view_of(chunk, 0, leaf_.chunks[chunk].length);
  return !is_integer(type_) || c10::isComplexType(all.element.type) ||
         (!all.empty() &&
          copy::find_outside(all.shape, all.input(), range_for(type_, Rules::Exact), without_gil));
}

void ColumnValues::require_valid(Stretch values, size_t chunk, Locator locate) const {
  for (int64_t at = 0; at < values.count;) {
    const Stretch stored = resolve_row(*values.column, chunk, values.first + at);
    int64_t count = 1;
    if (stored.count == 0 && !nulls_.is_given()) {
      refuse_null(locate(at));
    }
    if (stored.count > 0) {
      for (; at + count < values.count; ++count) {  // Neighbours are checked together.
        const Stretch next = resolve_row(*values.column, chunk, values.first + at + count);
        if (next.count == 0 || next.first != stored.first + count) {
          break;
        }
      }
      require_fit(view_of(chunk, stored.first, count), type_, Rules::Exact, [&](IntArrayRef inner) {
        return inner.empty() ? locate({}) : locate(at + inner[0]);
      });
    }
    at += count;
    check_signals();
  }
}

void ColumnValues::prepare_for_nulls(bool normalises, Locator locate) {
  fill_ = nulls_.as(normalises ? ScalarType::Double : type_, locate);
}

void ColumnValues::write_numbers(const Input& from, int64_t count, std::byte* out, int64_t step,
                                 Affine affine) const {
  copy::copy(count, {out, step, type_, /*through_double=*/false, affine}, from, nullptr);
}

void ColumnValues::fill_nulls(const std::byte* validity, int64_t first, int64_t count,
                              std::byte* out, int64_t step, Affine affine) const {
  const auto for_each_null = [&](auto visit) {
    constexpr int64_t kBitsAtOnce = 56;
    for (int64_t done = 0; done < count; done += kBitsAtOnce) {
      const int64_t length = std::min(kBitsAtOnce, count - done);
      uint64_t nulls = ~bits_at(validity, first + done, length) & ((uint64_t{1} << length) - 1);
      for (; nulls != 0; nulls &= nulls - 1) {
        visit(done + std::countr_zero(nulls));
      }
    }
  };
  if (affine) {
    return for_each_null([&](int64_t at) {
      write_numbers({fill_.data(), int64_t{sizeof(double)}, {ScalarType::Double}}, 1,
                    out + at * step, step, affine.part(at, /*kept=*/1));
    });
  }
  if (size_ == sizeof(fill_)) {
    return for_each_null([&](int64_t at) { store(out + at * step, fill_); });
  }
  visit_word(size_, [&]<class Word>(Word) {
    const auto word = load<Word>(fill_.data());
    for_each_null([&](int64_t at) { store(out + at * step, word); });
  });
}

void ColumnValues::write_in_blocks(Stretch values, size_t chunk, std::byte* out, int64_t step,
                                   Affine affine) const {
  const bool is_stored = values.column->form == Column::Form::Numbers;
  const bool has_bits = leaf_.element.encoding == Encoding::Bits;
  const int64_t size = size_of(leaf_.element.type);
  for (int64_t done = 0; done < values.count; done += kValuesPerBlock) {
    const int64_t first = values.first + done;
    const int64_t count = std::min(kValuesPerBlock, values.count - done);
    std::byte* const place = out + done * step;
    const Affine part = affine.part(done, /*kept=*/1);
    if (is_stored) {
      const Chunk& rows = leaf_.chunks[chunk];
      Input from{rows.data + (has_bits ? 0 : first * leaf_.stride), leaf_.stride, leaf_.element};
      from.element.detail = has_bits ? rows.first + first : from.element.detail;
      write_numbers(from, count, place, step, part);
      if (rows.validity != nullptr) {
        fill_nulls(rows.validity, rows.first + first, count, place, step, part);
      }
      continue;
    }
    // Numbers that are picked one by one are first gathered, as they are stored.
    std::array<ElementBytes, kValuesPerBlock> gathered;
    std::array<std::byte, kValuesPerBlock / 8> validity{};
    auto* const bytes = reinterpret_cast<std::byte*>(gathered.data());
    const auto gather = [&]<class Word>(Word) {
      for (int64_t at = 0; at < count; ++at) {
        const Stretch stored = resolve_row(*values.column, chunk, first + at);
        Word word{};
        if (stored.count > 0) {
          const Chunk& rows = leaf_.chunks[chunk];
          if (has_bits) {
            store(&word, !Chunk{.validity = rows.data, .first = rows.first}.lacks(stored.first));
          } else {
            word = load<Word>(rows.data + stored.first * leaf_.stride);
          }
          validity[at / 8] |= std::byte{1} << (at % 8);
        }
        store(bytes + at * sizeof(Word), word);
      }
    };
    size == sizeof(ElementBytes) ? gather(ElementBytes{}) : visit_word(size, gather);
    write_numbers({bytes, size, has_bits ? Element{ScalarType::Bool} : leaf_.element}, count, place,
                  step, part);
    fill_nulls(validity.data(), 0, count, place, step, part);
  }
}

}  // namespace tde
