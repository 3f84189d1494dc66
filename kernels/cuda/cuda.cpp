#include "kernels/cuda/cuda.h"

#include <mutex>
#include <set>
#include <string>

#include "kernels/cuda/products/products.h"
#include "kernels/cuda/routines.h"
#include "kernels/notices.h"

namespace ppl::cuda {
namespace {

// Every layer on every rank would say the same.
void note_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(message).second) give_notice("note: " + message + "\n");
}

template <class T>
concept Product = std::same_as<T, kernel::Matmul> || std::same_as<T, kernel::GroupedMatmul> ||
    std::same_as<T, kernel::GroupedMatmulGrad> || std::same_as<T, kernel::Attention> ||
    std::same_as<T, kernel::AttentionGrad>;

}  // namespace

struct Context::State {
  products::Products products{note_once};
};

Context::Context() : state_(std::make_unique<State>()) {}

Context::~Context() = default;

Routine Context::prepare(const Kernel& kernel, std::span<const int> alignments) {
  return std::visit(
      [&]<class T>(const T& operation) {
        if constexpr (Product<T>) {
          return state_->products.prepare(kernel, alignments);
        } else {
          return routine(operation, kernel.operands, alignments);
        }
      },
      kernel.operation);
}

}  // namespace ppl::cuda
