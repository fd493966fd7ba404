// A float32 matrix product that skips the zeros of its left factor.
//
// After a ReLU most activations are zero, and so are the gradients that pass back through it. So each of a hidden
// layer's three products has a factor that is mostly zeros. Nothing is approximated: the other terms are all summed.

#include <ATen/cpu/vec/vec.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <bit>
#include <vector>

namespace {

using torch::stable::Tensor;
using Vector = at::vec::Vectorized<float>;

constexpr int64_t LANES = Vector::size();
constexpr int64_t SUMS = 8;               // vectors that stay in registers
constexpr int64_t WIDTH = SUMS * LANES;   // of a tile of the right factor, which stays in the first-level cache
constexpr int64_t DEPTH = 64;             // rows of that tile, one for each bit of a mask
constexpr double DENSITY_LIMIT = 0.7;     // above this share of nonzeros, the matrix library is faster

struct Matrix {
  const float* data;
  int64_t rows, columns, row_stride, column_stride;

  explicit Matrix(const Tensor& tensor)
      : data(static_cast<const float*>(tensor.data_ptr())),
        rows(tensor.size(0)),
        columns(tensor.size(1)),
        row_stride(tensor.stride(0)),
        column_stride(tensor.stride(1)) {}

  bool divides_into(int64_t height, int64_t width) const {
    bool has_runs = row_stride == 1 || column_stride == 1;
    return has_runs && rows > 0 && columns > 0 && rows % height == 0 && columns % width == 0;
  }

  // The share of nonzeros in a fixed, scattered sample.
  double density() const {
    int64_t length = std::max(rows, columns);
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++)
      count += data[i % rows * row_stride + 37 * i % columns * column_stride] != 0;
    return double(count) / length;
  }

  // Copy the block whose corner is at (top, left), row after row.
  template <int64_t width>
  void copy(int64_t top, int64_t left, int64_t height, float* to) const {
    const float* from = data + top * row_stride + left * column_stride;
    if (column_stride == 1) {
      for (int64_t i = 0; i < height; i++)
        for (int64_t j = 0; j < width; j += LANES) Vector::loadu(from + i * row_stride + j).store(to + i * width + j);
    } else {
      for (int64_t j = 0; j < width; j += LANES)
        for (int64_t i = 0; i < height; i += LANES)
          at::vec::transpose_mxn<float, LANES, LANES>(
              from + j * column_stride + i, column_stride, to + i * width + j, width);
    }
  }
};

// Bit k says whether row[k] is not zero.
uint64_t nonzeros(const float* row) {
  uint64_t zeros = 0;
  for (int64_t k = 0; k < DEPTH; k += LANES) zeros |= uint64_t(Vector::loadu(row + k).zero_mask()) << k;
  return ~zeros;
}

// to = start + row @ tile, where no `start` stands for zeros.
inline void add_terms(const float* row, uint64_t mask, const float* tile, const float* start, float* to) {
  Vector sums[SUMS];
#pragma GCC unroll 8
  for (int64_t v = 0; v < SUMS; v++) sums[v] = start ? Vector::loadu(start + v * LANES) : Vector(0);
  for (; mask; mask &= mask - 1) {
    int64_t k = std::countr_zero(mask);
    Vector factor(row[k]);
    const float* terms = tile + k * WIDTH;
    asm("" : "+r"(terms));  // keeps the address in one register, which makes each load cheaper
#pragma GCC unroll 8
    for (int64_t v = 0; v < SUMS; v++) sums[v] = at::vec::fmadd(factor, Vector::loadu(terms + v * LANES), sums[v]);
  }
#pragma GCC unroll 8
  for (int64_t v = 0; v < SUMS; v++) sums[v].store(to + v * LANES);
}

// Aligned memory that is kept from call to call.
float* reserve(std::vector<Vector>& memory, size_t floats) {
  memory.resize(std::max(memory.size(), floats / LANES));
  return reinterpret_cast<float*>(memory.data());
}

void multiply(const Matrix a, const Matrix b, float* out) {
  thread_local std::vector<Vector> strip_memory, sum_memory;
  float* strips = reserve(strip_memory, a.rows * a.columns);  // of DEPTH columns each, one below the other
  float* sums = reserve(sum_memory, a.rows * WIDTH);
  std::vector<uint64_t> masks;
  masks.reserve(a.rows * a.columns / DEPTH);
  for (int64_t k = 0; k < a.columns; k += DEPTH) {
    float* strip = strips + k * a.rows;
    a.copy<DEPTH>(0, k, a.rows, strip);
    for (int64_t i = 0; i < a.rows; i++) masks.push_back(nonzeros(strip + i * DEPTH));
  }

  alignas(64) float tile[DEPTH * WIDTH];
  for (int64_t j = 0; j < b.columns; j += WIDTH) {
    const float* row = strips;
    const uint64_t* mask = masks.data();
    for (int64_t k = 0; k < a.columns; k += DEPTH) {
      b.copy<WIDTH>(k, j, DEPTH, tile);
      for (int64_t i = 0; i < a.rows; i++, row += DEPTH, mask++) {
        float* so_far = sums + i * WIDTH;
        float* to = k + DEPTH == a.columns ? out + i * b.columns + j : so_far;
        add_terms(row, *mask, tile, k > 0 ? so_far : nullptr, to);
      }
    }
  }
}

Tensor product(Tensor left, Tensor right) {
  auto is_float_matrix = [](const Tensor& tensor) {
    return tensor.dim() == 2 && tensor.scalar_type() == torch::headeronly::ScalarType::Float;
  };
  if (!is_float_matrix(left) || !is_float_matrix(right)) return torch::stable::matmul(left, right);
  Matrix a(left), b(right);
  bool fits = a.columns == b.rows && a.divides_into(LANES, DEPTH) && b.divides_into(DEPTH, WIDTH);
  if (!fits || a.density() > DENSITY_LIMIT) return torch::stable::matmul(left, right);
  Tensor out = torch::stable::new_empty(left, {a.rows, b.columns});
  multiply(a, b, static_cast<float*>(out.data_ptr()));
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fast_update, CPU, library) { library.impl("product", TORCH_BOX(&product)); }
