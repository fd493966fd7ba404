// A bfloat16 matrix product that sums in float32, for CPUs with AVX-512 BF16.
//
// oneDNN uses the same instruction, but plans each call anew, which is a large share of a product this small.

#include <ATen/cpu/vec/vec.h>
#include <immintrin.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <vector>

namespace {
namespace bf16 {

using torch::stable::Tensor;

constexpr int64_t LANES = 16;
constexpr int64_t PANEL = 2 * LANES;  // lines of a factor that are packed together
constexpr int64_t ROWS = 8;           // of the result, whose sums stay in registers

// For each line of a panel, the two neighbouring terms that one instruction multiplies and adds.
struct alignas(64) Pairs {
  uint32_t line[PANEL];
};

__mmask32 first_bits(int64_t count) { return (uint64_t(1) << count) - 1; }

// The first or second half of two vectors of bfloat16, taken by turns.
template <int half>
__m512i pair_up(__m512i even, __m512i odd) {
  __m512i low = _mm512_cvtepu16_epi32(_mm512_extracti64x4_epi64(even, half));
  __m512i high = _mm512_cvtepu16_epi32(_mm512_extracti64x4_epi64(odd, half));
  return _mm512_or_si512(low, _mm512_slli_epi32(high, 16));
}

// Its lines are the rows of the left factor, or the columns of the right one.
struct Factor {
  const uint16_t* data;
  int64_t lines, terms, line_stride, term_stride, depth;

  Factor(const Tensor& tensor, int64_t summed)
      : data(static_cast<const uint16_t*>(tensor.data_ptr())),
        lines(tensor.size(1 - summed)),
        terms(tensor.size(summed)),
        line_stride(tensor.stride(1 - summed)),
        term_stride(tensor.stride(summed)),
        depth((terms + 1) / 2) {}

  // Fill `depth` pairs with the panel that starts at line `first`. What lies beyond the factor is zero.
  void pack(int64_t first, Pairs* to) const {
    const uint16_t* from = data + first * line_stride;
    int64_t count = std::min(PANEL, lines - first);
    if (line_stride == 1) {
      for (int64_t k = 0; k < depth; k++, from += 2 * term_stride) {
        __m512i even = _mm512_maskz_loadu_epi16(first_bits(count), from);
        __m512i odd = _mm512_maskz_loadu_epi16(first_bits(2 * k + 1 < terms ? count : 0), from + term_stride);
        _mm512_store_si512(to[k].line, pair_up<0>(even, odd));
        _mm512_store_si512(to[k].line + LANES, pair_up<1>(even, odd));
      }
    } else if (term_stride == 1 && terms % 2 == 0 && line_stride % 2 == 0 && count == PANEL) {
      for (int64_t i = 0; i < PANEL; i += LANES)
        for (int64_t k = 0; k < depth; k += LANES) {
          auto pairs = reinterpret_cast<const float*>(from + i * line_stride + 2 * k);  // only their bits are moved
          auto turned = reinterpret_cast<float*>(to[k].line + i);
          at::vec::transpose_mxn<float>(pairs, line_stride / 2, turned, PANEL, LANES, std::min(LANES, depth - k));
        }
    } else {
      for (int64_t k = 0; k < depth; k++, from += 2 * term_stride) {
        to[k] = {};
        for (int64_t i = 0; i < count; i++) {
          uint32_t odd = 2 * k + 1 < terms ? from[i * line_stride + term_stride] : 0;
          to[k].line[i] = from[i * line_stride] | odd << 16;
        }
      }
    }
  }
};

__attribute__((target("avx512bf16"))) void multiply(const Factor a, const Factor b, uint16_t* out) {
  thread_local std::vector<Pairs> memory;  // one panel of b, and then all of a's
  memory.resize(std::max<size_t>(memory.size(), (a.lines / PANEL + 2) * a.depth));
  Pairs* right = memory.data();
  Pairs* panels = right + b.depth;
  for (int64_t i = 0; i < a.lines; i += PANEL) a.pack(i, panels + i / PANEL * a.depth);

  for (int64_t j = 0; j < b.lines; j += PANEL) {
    b.pack(j, right);
    __mmask32 columns = first_bits(std::min(PANEL, b.lines - j));
    for (int64_t i = 0; i < a.lines; i += ROWS) {
      const Pairs* left = panels + i / PANEL * a.depth;
      __m512 low[ROWS] = {}, high[ROWS] = {};
      for (int64_t k = 0; k < a.depth; k++) {
        auto low_terms = __m512bh(_mm512_load_si512(right[k].line));
        auto high_terms = __m512bh(_mm512_load_si512(right[k].line + LANES));
#pragma GCC unroll 8
        for (int64_t r = 0; r < ROWS; r++) {
          auto factors = __m512bh(_mm512_set1_epi32(left[k].line[i % PANEL + r]));
          low[r] = _mm512_dpbf16_ps(low[r], factors, low_terms);
          high[r] = _mm512_dpbf16_ps(high[r], factors, high_terms);
        }
      }
#pragma GCC unroll 8
      for (int64_t r = 0; r < ROWS; r++) {
        auto rounded = __m512i(_mm512_cvtne2ps_pbh(high[r], low[r]));
        if (i + r < a.lines) _mm512_mask_storeu_epi16(out + (i + r) * b.lines + j, columns, rounded);
      }
    }
  }
}

Tensor product(Tensor left, Tensor right) {
  auto is_bf16_matrix = [](const Tensor& tensor) {
    return tensor.dim() == 2 && tensor.scalar_type() == torch::headeronly::ScalarType::BFloat16;
  };
  if (!is_bf16_matrix(left) || !is_bf16_matrix(right)) return torch::stable::matmul(left, right);
  Factor a(left, 1), b(right, 0);
  if (a.terms != b.terms) return torch::stable::matmul(left, right);
  Tensor out = torch::stable::new_empty(left, {a.lines, b.lines});
  multiply(a, b, static_cast<uint16_t*>(out.data_ptr()));
  return out;
}

}  // namespace bf16
}  // namespace

STABLE_TORCH_LIBRARY_IMPL(fast_update, CPU, library) { library.impl("product_bf16", TORCH_BOX(&bf16::product)); }
