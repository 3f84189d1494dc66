// Runs a Map's program one instruction at a time, over runs of elements that are short enough for
// their values to stay in the first-level cache. Instructions read the inputs where they lie and
// write straight to the outputs, so a program of one instruction is one plain loop.

#include "kernels/map.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/simd/loops.h"
#include "kernels/cpu/walk.h"

namespace ppl::cpu {
namespace {

using kernel::MapProgram;
using kernel::Opcode;
using kernel::Scalar;
using kernel::ScalarInstruction;

constexpr int64_t buffer_elements = 512;

// The loops move an integer's bits as those of an fp32.
DType storage_of(DType dtype) { return is_float(dtype) ? dtype : DType::f32; }

class Interpreter {
 public:
  Interpreter(const kernel::Map& op, const Operands& operands)
      : op_(op),
        code_(op.program->instructions),
        walk_(operands),
        elements_(operands.back().elements()),
        inputs_(operands.size() - op.program->outputs.size()),
        whole_loop_(element_loops().find_loop(*op.program)) {
    for (const Tensor& operand : operands) dtypes_.push_back(storage_of(operand.dtype));
    place_values();
  }

  void operator()(const Launch& launch) const {
    for_ranges(launch.workers, elements_, 1,
               [&](int64_t begin, int64_t end, int /*worker*/) { run_task(launch, begin, end); });
  }

 private:
  struct alignas(64) Buffer {
    std::array<std::byte, buffer_elements * sizeof(float)> bytes;
  };

  using Pointers = std::array<Pointer, max_operands>;
  using Values = std::array<Pointer, MapProgram::max_instructions>;

  // A value that lies in an operand's memory, or that is copied there at the end.
  struct Binding {
    Scalar value;
    size_t operand;
  };

  void place_values() {
    const kernel::Registers registers(*op_.program);
    int buffers = static_cast<int>(inputs_) + registers.count;  // The inputs' are for gathering.
    std::vector<bool> is_read(code_.size());
    size_t last_input_reader = 0;
    for (size_t i = 0; i < code_.size(); ++i) {
      const ScalarInstruction& own = code_[i];
      buffer_of_.push_back(own.opcode == Opcode::constant
                               ? buffers++
                               : static_cast<int>(inputs_) + registers.of_value[i]);
      if (own.opcode == Opcode::input) bound_.push_back({static_cast<Scalar>(i), own.word});
      for (const Scalar x : std::span(own.arguments).first(count_arguments(own.opcode))) {
        is_read[x] = true;
        if (code_[x].opcode == Opcode::input) last_input_reader = i;
      }
    }
    const std::vector<Scalar>& outputs = op_.program->outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Scalar x = outputs[i];
      const bool rounds_alike = storage_of(code_[x].dtype) == dtypes_[inputs_ + i] ||
                                (code_[x].dtype == DType::f32 && !is_read[x]);
      // An output may be an input's memory, so it waits until the inputs have been read.
      const bool direct =
          rounds_alike && x >= last_input_reader && std::ranges::count(outputs, x) == 1;
      (direct ? bound_ : copied_).push_back({x, inputs_ + i});
    }
    bool buffered = !whole_loop_ && bound_.size() < code_.size();
    for (size_t i = 0; i < inputs_; ++i) buffered = buffered || walk_.stride(i) != 1;
    longest_run_ = buffered ? buffer_elements : task_elements;
  }

  void run_task(const Launch& launch, int64_t begin, int64_t end) const {
    std::array<Buffer, MapProgram::max_instructions + max_operands> buffers;
    const int64_t filled = std::min(buffer_elements, walk_.row_elements());
    Values values;
    for (size_t i = 0; i < code_.size(); ++i) {
      values[i] = {buffers[buffer_of_[i]].bytes.data(), storage_of(code_[i].dtype)};
      if (code_[i].opcode == Opcode::constant) loops_->repeat(code_[i].word, values[i], filled);
    }
    Pointers at;
    std::array<const std::byte*, max_operands> repeated{};  // What each input's buffer is full of.
    walk_(begin, end, longest_run_, [&](const Walk::Offsets& offsets, int64_t first, int64_t n) {
      for (size_t i = 0; i < dtypes_.size(); ++i) {
        const Pointer own = Pointer(launch.operands[i], dtypes_[i]) + offsets[i];
        const int64_t stride = walk_.stride(i);
        at[i] = own;
        if (stride == 1) continue;
        at[i] = {buffers[i].bytes.data(), stride == 0 ? DType::f32 : own.dtype};
        if (stride > 1) {
          gather(own, stride, at[i].address, n);
        } else if (std::exchange(repeated[i], own.address) != own.address) {
          loops_->repeat(std::bit_cast<uint32_t>(own.get(0)), at[i], filled);
        }
      }
      if (whole_loop_) return whole_loop_(at.data(), n);
      for (const auto [value, operand] : bound_) values[value] = at[operand];
      for (size_t i = 0; i < code_.size(); ++i)
        execute(code_[i], values, values[i], launch.context, first, n);
      for (const auto [value, operand] : copied_) loops_->copy(values[value], at[operand], n);
    });
  }

  // On n elements, from the index `first` on.
  void execute(const ScalarInstruction& instruction, const Values& values, Pointer y,
               const LaunchContext& context, int64_t first, int64_t n) const {
    const auto& [opcode, dtype, arguments, word] = instruction;
    const Pointer a = values[arguments[0]];
    const Pointer b = values[arguments[1]];
    const bool of_floats = is_float(code_[arguments[0]].dtype);
    switch (opcode) {
      case Opcode::input:
      case Opcode::constant: return;
      case Opcode::row:
      case Opcode::column: return count(opcode, word, y.as<int32_t>(), first, n);
      case Opcode::dropout: return draw(context, y.as<float>(), first, n);
      case Opcode::convert:
        if (of_floats == is_float(dtype)) return loops_->copy(a, y, n);
        return of_floats ? loops_->to_integers(a, y, n) : loops_->to_floats(a, y, n);
      case Opcode::function: return loops_->unary(static_cast<kernel::Function>(word), a, y, n);
      case Opcode::slope: return loops_->slope(static_cast<kernel::Function>(word), a, y, n);
      case Opcode::arithmetic: {
        const auto operation = static_cast<kernel::Arithmetic>(word);
        return of_floats ? loops_->binary(operation, a, b, y, n)
                         : loops_->integer_binary(operation, a, b, y, n);
      }
      case Opcode::compare:
        return loops_->compare(static_cast<kernel::Comparison>(word), of_floats, a, b, y, n);
      case Opcode::select: return loops_->select(a, b, values[arguments[2]], y, n);
    }
  }

  static void count(Opcode opcode, int64_t rows, int32_t* y, int64_t first, int64_t n) {
    auto row = static_cast<int32_t>(first / rows % rows);
    auto column = static_cast<int32_t>(first % rows);
    for (int64_t i = 0; i < n; ++i) {
      y[i] = opcode == Opcode::row ? row : column;
      if (++column < rows) continue;
      column = 0;
      if (++row == rows) row = 0;
    }
  }

  void draw(const LaunchContext& context, float* factors, int64_t first, int64_t n) const {
    const kernel::Mask& mask = op_.mask;
    for (int64_t done = 0, count = 0; done < n; done += count) {
      const int64_t i = first + done;
      count = n - done;
      const auto stop_at_end_of_run = [&](const Slice& slice, int64_t at) {
        if (slice.over.size > 1) count = std::min(count, slice.run - at % slice.run);
      };
      stop_at_end_of_run(mask.slice, i);
      stop_at_end_of_run(mask.outer, mask.slice.position(context.rank, i));
      loops_->dropout_factors(mask, context.step, mask.global_index(context, elements_, i),
                              factors + done, count);
    }
  }

  kernel::Map op_;
  std::span<const ScalarInstruction> code_;
  Walk walk_;
  int64_t elements_;
  size_t inputs_;
  ElementLoops::ProgramLoop whole_loop_;
  std::vector<DType> dtypes_;   // Of the operands.
  std::vector<int> buffer_of_;  // Of each value, unless it is bound.
  std::vector<Binding> bound_, copied_;
  int64_t longest_run_ = 0;
  const ElementLoops* loops_ = &element_loops();
};

}  // namespace

Routine routine(const kernel::Map& op, const Operands& operands) {
  return Interpreter(op, operands);
}

}  // namespace ppl::cpu
