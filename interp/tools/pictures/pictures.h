#pragma once

// Pictures of the predicted step. Several plans share one scale of time, so they can be compared.

#include <span>
#include <string>

namespace ppl {

struct Prepared;

struct Pictured {
  std::string title;  // Any bytes, such as a file's name.
  const Prepared* prepared = nullptr;
};

// An SVG image of the timelines, one below the other.
std::string draw_svg(std::span<const Pictured> plans);

// An HTML page that needs no other file: the timelines, memory over time, and each job's details.
std::string draw_page(std::span<const Pictured> plans);

}  // namespace ppl
