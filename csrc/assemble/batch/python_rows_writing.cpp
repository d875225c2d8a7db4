// Writes the pieces that measuring has found.
#include <c10/util/accumulate.h>

#include "assemble/batch/mask.h"
#include "assemble/batch/python_rows.h"
#include "assemble/nested/walk.h"
#include "runtime/torch_python.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {

template <class Visitor>
void PythonRows::for_each_piece(const PaddingWriter* padder, Visitor visit) {
  const Dims whole = batch_->shape();
  Dims shape;
  auto piece = pieces_.cbegin();
  auto length = lengths_.cbegin();
  const auto visit_node = [&](const auto& self, int64_t axis, std::byte* cell) -> void {
    const py::handle object = *piece++;
    const int64_t count = *length++;
    if (object) {
      shape.resize(whole.size() - axis);
      shape[0] = count;
      for (int64_t d = 1; d < std::ssize(shape); ++d) {
        shape[d] = batch_->is_ragged(axis + d) ? *length++ : whole[axis + d];
      }
      return visit(object, axis, IntArrayRef(shape), cell);
    }
    cell = padder != nullptr ? padder->frame(cell, axis, count) : nullptr;
    const int64_t stride = padder != nullptr ? padder->block().strides[axis] : 0;
    index_.push_back(0);
    for (int64_t i = 0; i < count; ++i) {
      index_.back() = i;
      self(self, axis + 1, cell + i * stride);
    }
    index_.pop_back();
  };
  visit_node(visit_node, 0, padder != nullptr ? padder->block().data : nullptr);
}

void PythonRows::walk_piece(py::handle piece, IntArrayRef shape, RowWriter*& writer) {
  constexpr uint64_t kPiecesBetweenSignals = 1024;
  if (++pieces_walked_ % kPiecesBetweenSignals == 0) {
    if (writer != nullptr) {
      writer->flush();
    }
    check_signals();
  }
  if (is_empty(shape)) {
    // It has no say in the dtype, but its items are checked, and the result joins its graph.
    if (classify(piece).kind == Kind::ListOrTuple) {
      const DtypeInference before = std::exchange(context_.dtype, DtypeInference(std::nullopt));
      infer_row(context_, piece, shape);
      context_.dtype = before;
    }
    if (writer != nullptr && is_tensor(piece) && records_history(unpack_tensor(piece))) {
      writer->aim(nullptr, {});
      writer->defer(piece, {});
    }
    return;
  }
  if (writer == nullptr) {
    infer_row(context_, piece, shape);
  } else if (Block block; is_plain_ndarray(piece, classify(piece), block) &&
                          block.element.type == context_.dtype.type() &&
                          shape.equals(block.shape)) {
    writer->queue_array(piece, Kind::NdArray, block, {});
  } else if (!write_row(context_, piece, shape, *writer)) {
    writer = nullptr;
  }
}

void PythonRows::infer() {
  for_each_piece(nullptr, [&](py::handle piece, int64_t, IntArrayRef shape, std::byte*) {
    RowWriter* none = nullptr;
    walk_piece(piece, shape, none);
  });
}

ScalarType PythonRows::stage() {
  DtypeInference& dtype = context_.dtype;
  const auto infer_all = [&] {
    infer();
    dtype.note_empty(Rules::Exact);
  };
  infer_all();
  const ScalarType result = dtype.type();
  dtype = DtypeInference(std::nullopt);
  infer_all();
  dtype = DtypeInference(dtype.exact_type());
  return result;
}

bool PythonRows::write_into(const Destination& destination, const Rendering& rendering) {
  context_.tensors.keeps_history = destination.is_tensor();
  const bool is_written = destination.write_nested(context_, rows_, rendering);
  context_.tensors.keeps_history = true;
  return is_written;
}

at::Tensor PythonRows::write(const Padding& padding, const Rendering& rendering,
                             const Placement& placement) {
  if (!is_ragged_) {
    return assemble_dense(context_, rows_, even_shape_, placement, rendering);
  }
  if (context_.findings.met_deferred) {
    return {};
  }
  DtypeInference& dtype = context_.dtype;
  const auto pass = [&](RowWriter* writer, const Block& result) {
    if (writer == nullptr || (dtype.is_open() && !padding.value.fits(dtype.type()))) {
      infer();  // A later row may yet widen the dtype.
      std::ignore = padding.value.as(dtype.type(), locate_);
      return false;
    }
    const PaddingWriter padder(rendering.as_data(result), padding.value.as(dtype.type(), locate_),
                               padding.is_left, without_gil);
    const IntArrayRef strides = padder.block().strides;
    for_each_piece(&padder,
                   [&](py::handle piece, int64_t axis, IntArrayRef shape, std::byte* cell) {
                     if (writer != nullptr && !writer->deferred().empty()) {
                       return;  // ATen will have to make the whole.
                     }
                     if (writer != nullptr) {
                       std::byte* const start = padder.frame(cell, axis, shape);
                       writer->aim(is_empty(shape) ? nullptr : start, strides.slice(axis),
                                   rendering.affine.part(index_));
                     }
                     walk_piece(piece, shape, writer);
                   });
    return writer != nullptr;
  };
  return fill_result(context_, rendering.result_shape(batch_->shape()), placement,
                     /*is_in_order=*/false, bool(rendering.affine), pass);
}

void PythonRows::mark(const Block& mask, bool pads_left) {
  const PaddingWriter padder(mask, {}, pads_left, without_gil);
  for_each_piece(&padder, [&](py::handle, int64_t axis, IntArrayRef shape, std::byte* cell) {
    Dims marked(shape);
    for (int64_t d = 0; d < std::ssize(shape); ++d) {
      marked[d] = batch_->is_in_mask(axis + d) ? shape[d] : 1;
    }
    mark_true(padder.frame(cell, axis, marked), marked,
              IntArrayRef(padder.block().strides).slice(axis));
  });
}

at::Tensor PythonRows::join(IntArrayRef shape, const PlaceOptions& place) {
  const auto pass = [&](RowWriter* writer, const Block& result) {
    std::byte* next = result.data;
    for_each_piece(nullptr, [&](py::handle piece, int64_t, IntArrayRef own, std::byte*) {
      if (writer != nullptr && !is_empty(own)) {
        const int64_t size = size_of(result.element.type);
        writer->aim(next, row_major_strides(own, size));
        next += c10::multiply_integers(own) * size;
      }
      walk_piece(piece, own, writer);
    });
    return writer != nullptr;
  };
  return fill_result(context_, shape, place.from(home()), /*is_in_order=*/true,
                     /*normalises=*/false, pass);
}

void PythonRows::write_offsets(int64_t* offsets) const {
  const bool is_one_array = bool(pieces_.front());
  offsets[0] = 0;
  for (int64_t row = 0; row < lengths_.front(); ++row) {
    offsets[row + 1] = offsets[row] + lengths_[is_one_array ? 1 : 1 + row];
  }
}

}  // namespace tde
