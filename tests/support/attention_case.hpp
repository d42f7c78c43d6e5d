// A call of attention with its operands, and its result by the definition, in double precision.
#pragma once

#include <quantjit/attention.hpp>

#include "support/helpers.hpp"

namespace test {

// Random rows for each sequence, position and head, with unused bytes between them.
class TestCache {
 public:
  struct Shape {
    std::uint64_t sequences, positions, heads, width;
  };
  TestCache(const Format& format, const Shape& shape, bool head_major, unsigned seed);

  quantjit::Cache view() const;
  std::span<const float> values(std::uint64_t sequence, std::uint64_t position,
                                std::uint64_t head) const;
  // Fills a position's bytes with what is NaN to every float type that has one.
  void spoil(std::uint64_t sequence, std::uint64_t position);

 private:
  std::uint64_t offset(std::uint64_t sequence, std::uint64_t position, std::uint64_t head) const;

  quantjit::Cache layout_;
  std::uint64_t row_bytes_;
  Bytes bytes_;
  Floats values_;
};

struct AttentionCase {
  // q is dense, and scaled so that the scores spread over a few units.
  AttentionCase(TestCache keys, TestCache values, const quantjit::AttentionOptions& options);

  Floats attend(const Context& context) const;
  Floats attend_in_shares(const Context& context, std::uint64_t nth) const;
  // The worst of y, relative to the largest value of V.
  double error(const Floats& y) const;
  Floats expected() const;

  TestCache keys;
  TestCache values;
  quantjit::AttentionOptions options;
  Floats q;
  Floats mask;  // the values of options.mask, for the reference

 private:
  Floats new_result() const;
  double bias(std::uint64_t sequence, std::int64_t token, std::uint64_t head,
              std::int64_t position) const;
  std::int64_t positions() const;
};

}  // namespace test
