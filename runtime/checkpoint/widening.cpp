#include "runtime/checkpoint/widening.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <string>

#include "support/error.h"
#include "support/files/input_file.h"

namespace ppl {
namespace {

constexpr int64_t mx_block = 32;

// A sign, and then an exponent and a mantissa of so many bits. The least exponent is of subnormals.
float decode(unsigned code, int exponent_bits, int mantissa_bits) {
  const unsigned one = 1U << mantissa_bits;
  const int exponent = static_cast<int>(code >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const float size = std::ldexp(static_cast<float>(code % one + (exponent > 0 ? one : 0)),
                                std::max(exponent, 1) - bias - mantissa_bits);
  return code >> (exponent_bits + mantissa_bits) != 0 ? -size : size;
}

template <size_t size>
std::array<float, size> table_of(const auto& value_of) {
  std::array<float, size> table{};
  for (unsigned code = 0; code < size; ++code) table[code] = value_of(code);
  return table;
}

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

std::vector<uint8_t> read_bytes(const InputFile& file, int64_t offset, int64_t count) {
  std::vector<uint8_t> bytes(count);
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

FloatReader open_fp8(const StoredTensor& codes, const StoredTensor& scales, int64_t block_rows,
                     int64_t block_columns) {
  static const auto values = table_of<256>(
      [](unsigned code) { return code % 128 == 127 ? not_a_number : decode(code, 4, 3); });
  std::vector<float> factors(count_elements(scales.shape));
  open_floats(scales)(0, factors);
  return [=, file = std::make_shared<InputFile>(codes.file), factors = std::move(factors)](
             int64_t first, std::span<float> out) {
    const int64_t columns = codes.shape[1];
    const int64_t blocks_in_row = (columns - 1) / block_columns + 1;
    const std::vector<uint8_t> bytes = read_bytes(*file, codes.offset + first, std::ssize(out));
    for (int64_t i = 0; i < std::ssize(out);) {
      const int64_t column = (first + i) % columns;
      const float factor =
          factors[(first + i) / columns / block_rows * blocks_in_row + column / block_columns];
      const int64_t end = std::min(
          std::ssize(out), i + std::min(columns - column, block_columns - column % block_columns));
      for (; i < end; ++i) out[i] = values[bytes[i]] * factor;
    }
  };
}

// It holds one matrix's bytes, since each row of the result is a column of those.
FloatReader open_mxfp4(const StoredTensor& blocks, const StoredTensor& scales) {
  static const auto values = table_of<16>([](unsigned code) { return decode(code, 2, 1); });
  static const auto powers = table_of<256>([](unsigned code) {
    return code == 255 ? not_a_number : std::ldexp(1.F, static_cast<int>(code) - 127);
  });
  struct Matrix {
    int64_t index = -1;
    std::vector<uint8_t> codes, exponents;
  };
  return [=, held = Matrix{}](int64_t first, std::span<float> out) mutable {
    const int64_t n = scales.shape.end()[-2];
    const int64_t k = scales.shape.back() * mx_block;
    for (int64_t i = 0; i < std::ssize(out);) {
      if (const int64_t index = (first + i) / (k * n); index != held.index) {
        held = {index,
                read_bytes(InputFile(blocks.file), blocks.offset + index * k * n / 2, k * n / 2),
                read_bytes(InputFile(scales.file), scales.offset + index * k * n / mx_block,
                           k * n / mx_block)};
      }
      const int64_t row = (first + i) / n % k;
      for (int64_t column = (first + i) % n; column < n && i < std::ssize(out); ++column, ++i) {
        const int64_t at = column * k + row;
        out[i] =
            values[held.codes[at / 2] >> (at % 2 * 4) & 15] * powers[held.exponents[at / mx_block]];
      }
    }
  };
}

StoredTensor take_scales(StoredTensors& tensors, const std::string& of, const std::string& name) {
  auto scales = tensors.extract(name);
  if (scales) return scales.mapped();
  throw RunError("`{}` in {} is quantized, but its `{}` is missing", of,
                 tensors.at(of).file.string(), name);
}

RunError mismatch(const std::string& name, const StoredTensor& codes, const StoredTensor& scales) {
  return RunError("`{}` in {} is {} [{}], which its scales of {} [{}] and config.json don't fit",
                  name, codes.file.string(), codes.dtype, fmt::join(codes.shape, ", "),
                  scales.dtype, fmt::join(scales.shape, ", "));
}

void widen_fp8(StoredTensors& tensors, const std::string& name, const Quantization& by) {
  const StoredTensor scales = take_scales(tensors, name, name + "_scale_inv");
  StoredTensor& codes = tensors.at(name);
  if (codes.shape.size() != 2 || !holds_floats(scales)) throw mismatch(name, codes, scales);
  const int64_t rows = std::max<int64_t>(by.block_rows > 0 ? by.block_rows : codes.shape[0], 1);
  const int64_t columns =
      std::max<int64_t>(by.block_columns > 0 ? by.block_columns : codes.shape[1], 1);
  const Shape blocks{(codes.shape[0] - 1) / rows + 1, (codes.shape[1] - 1) / columns + 1};
  if (scales.shape != blocks && (count_elements(blocks) != 1 || count_elements(scales.shape) != 1))
    throw mismatch(name, codes, scales);
  codes.open = [=, codes = codes] { return open_fp8(codes, scales, rows, columns); };
}

void widen_mxfp4(StoredTensors& tensors, const std::string& name, const std::string& stem) {
  const StoredTensor scales = take_scales(tensors, name, stem + "_scales");
  const StoredTensor blocks = tensors.extract(name).mapped();
  Shape shape = scales.shape;
  shape.push_back(mx_block / 2);
  if (shape.size() < 3 || blocks.shape != shape || blocks.dtype != "U8" ||
      (scales.dtype != "U8" && scales.dtype != "F8_E8M0")) {
    throw mismatch(name, blocks, scales);
  }
  shape.pop_back();
  shape.back() = std::exchange(shape.end()[-2], shape.back() * mx_block);
  tensors[stem] = {blocks.file, "MXFP4", shape, 0, [=] { return open_mxfp4(blocks, scales); }};
}

}  // namespace

void widen(StoredTensors& tensors, const Quantization& quantization) {
  constexpr std::string_view suffix = "_blocks";
  const bool is_fp8 = quantization.method == Quantization::Method::fp8;
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (is_fp8 ? tensor.dtype == "F8_E4M3" : name.ends_with(suffix)) names.push_back(name);
  }
  for (const std::string& name : names) {
    if (is_fp8) {
      widen_fp8(tensors, name, quantization);
    } else {
      widen_mxfp4(tensors, name, name.substr(0, name.size() - suffix.size()));
    }
  }
}

StoredTensor stack(std::vector<StoredTensor> parts) {
  StoredTensor all = parts.front();
  const int64_t elements = count_elements(all.shape);
  all.shape.insert(all.shape.begin(), std::ssize(parts));
  all.open = [elements,
              parts = std::make_shared<const std::vector<StoredTensor>>(std::move(parts))] {
    return [=, opened = int64_t{-1}, read = FloatReader()](int64_t first,
                                                           std::span<float> out) mutable {
      while (!out.empty()) {
        if (std::exchange(opened, first / elements) != first / elements)
          read = open_floats(parts->at(opened));
        const int64_t count = std::min(std::ssize(out), elements - first % elements);
        read(first % elements, out.first(count));
        first += count;
        out = out.subspan(count);
      }
    };
  };
  return all;
}

}  // namespace ppl
