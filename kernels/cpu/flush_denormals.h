#pragma once

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace ppl::cpu {

// While it lives, this thread takes denormal floats for zero, whatever it did before. On x86 each
// operation on one costs a hundred cycles, and small probabilities and moments are full of them.
class FlushDenormals {
 public:
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

#ifdef __x86_64__
  FlushDenormals() { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#else
  FlushDenormals() {}
#endif
};

}  // namespace ppl::cpu
