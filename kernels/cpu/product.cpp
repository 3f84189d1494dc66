#include "kernels/cpu/product.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <map>
#include <mutex>
#include <vector>

// Declared here because not every compiler ships <omp.h>.
extern "C" void omp_set_num_threads(int threads);

namespace ppl::cpu {
namespace {

// The operands of a call, in the order in which they are kept.
constexpr std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};

// Neither this nor a primitive is ever destroyed: a host may hold a run until its statics go.
const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

dnnl::memory::desc dense(int64_t rows, int64_t columns, DType dtype) {
  using Type = dnnl::memory::data_type;
  return {{rows, columns}, dtype == DType::f32 ? Type::f32 : Type::bf16, {columns, 1}};
}

dnnl::matmul::primitive_desc describe(const Product::Form& form) {
  const auto a = dense(form.rows, form.depth, form.dtype);
  const auto b = dense(form.depth, form.columns, form.dtype);
  const auto c = dense(form.rows, form.columns, DType::f32);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (form.accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
#if DNNL_VERSION_MAJOR >= 3
  return {engine(), a, b, c, attributes};
#else
  return {dnnl::matmul::desc(a, b, c), attributes, engine()};
#endif
}

// What one thread needs to call one primitive. Making it allocates, so each thread keeps its own.
struct Binding {
  std::array<dnnl::memory, roles.size()> memories;
  std::array<dnnl_exec_arg_t, roles.size()> arguments{};
};

}  // namespace

struct Product::Primitive {
  Primitive(const Form& form, size_t index)
      : description(describe(form)),
        matmul(description),
        index(index),
        scratch_suffices(description.scratchpad_desc().get_size() <=
                         scratch_floats(form.depth * form.columns, form.dtype) * sizeof(float)) {}

  Binding bind() const {
    Binding binding;
    for (size_t i = 0; i < roles.size(); ++i) {
      // oneDNN promises no bound on its scratch. Where it wants more, the binding owns that.
      const bool owned = roles[i] == DNNL_ARG_SCRATCHPAD && !scratch_suffices;
      binding.memories[i] = {description.query_md(dnnl::query::exec_arg_md, roles[i]), engine(),
                             owned ? DNNL_MEMORY_ALLOCATE : DNNL_MEMORY_NONE};
      binding.arguments[i] = {roles[i], binding.memories[i].get()};
    }
    return binding;
  }

  dnnl::matmul::primitive_desc description;
  dnnl::matmul matmul;
  size_t index;
  bool scratch_suffices;
};

// Room for oneDNN's tables, and for a copy of b with its rows in pairs, as bf16 instructions want.
int64_t Product::scratch_floats(int64_t b_elements, DType dtype) {
  return 4096 + (dtype == DType::bf16 ? b_elements : 0);
}

Product::Product(const Form& form) {
  static std::mutex mutex;
  static auto& primitives = *new std::map<Form, Primitive>;
  // The count belongs to the thread, and oneDNN reads it both when it plans and when it runs.
  omp_set_num_threads(1);
  const std::scoped_lock lock(mutex);
  primitive_ = &primitives.try_emplace(form, form, primitives.size()).first->second;
}

void Product::operator()(Pointer a, Pointer b, Pointer c, Pointer scratch) const {
  thread_local const dnnl::stream stream(engine());
  thread_local std::vector<Binding> bindings;
  omp_set_num_threads(1);
  if (bindings.size() <= primitive_->index) bindings.resize(primitive_->index + 1);
  Binding& binding = bindings[primitive_->index];
  if (!binding.memories[0]) binding = primitive_->bind();

  binding.memories[0].set_data_handle(a.address);
  binding.memories[1].set_data_handle(b.address);
  binding.memories[2].set_data_handle(c.address);
  if (primitive_->scratch_suffices) binding.memories[3].set_data_handle(scratch.address);
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_->matmul.get(), stream.get(),
                                                 roles.size(), binding.arguments.data()),
                          "oneDNN could not run a product");
}

}  // namespace ppl::cpu
