#include "support/slow_search.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "formats/descriptor/descriptor.hpp"
#include "formats/reference/sample.hpp"

namespace test {
namespace {

constexpr int kKicks = 10;
constexpr int kRandomTrials = 16;

// Ascending. Of a wide float it takes a grid as fine as an f16's.
std::vector<float> values_of(const qj::Field& field) {
  std::vector<float> values = field.values;
  if (field.is_float() && field.width > 8) {
    for (std::uint32_t bits = 97U << 23; bits < 143U << 23; bits += 1U << 13) {
      values.push_back(field.decode(qj::encode_float(field, std::bit_cast<float>(bits)), 0));
      values.push_back(-values.back());
    }
  } else if (values.empty()) {
    for (std::uint32_t code = 0; code < 1U << field.width; ++code) {
      values.push_back(field.decode(code, 0));
    }
  }
  // The quantizer promises not to write these.
  if (field.type == qj::FieldType::ue4m3) values.resize(0x7F);
  std::erase_if(values, [](float value) { return !std::isfinite(value); });
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

// Each weight takes the best of all codes of its own fields. The entries that weights share are
// found by coordinate descent, which random kicks get out of its local minima.
class SlowSearch {
 public:
  SlowSearch(const qj::Format& format, std::span<const float> row, unsigned seed)
      : format_(format), stored_(row.begin(), row.end()), run_(row.size()), random_(seed) {
    format.transform.encode(stored_);
    for (std::size_t i = 0; i < row.size(); ++i) costs_.push_back(cost_at(i));
    for (const qj::Field& field : format.fields) {
      const std::size_t span = field.scope == qj::Scope::row ? row.size() : field.span;
      const std::vector<float> values = values_of(field);
      const int start = std::min<int>(std::ranges::lower_bound(values, 0.5F) - values.begin(),
                                      static_cast<int>(values.size()) - 1);
      fields_.push_back({values, span, combinations_});
      picks_.emplace_back(row.size() / span, start);
      if (span == 1) combinations_ *= values.size();
      if (span > 1) run_ = std::min(run_, span);
    }
    nodes_.assign(format.value.size(), std::vector<float>(combinations_));
  }

  std::vector<float> find() {
    descend({0, stored_.size()}, nullptr);
    for (int kick = 0; kick < kKicks; ++kick) {
      for (const Entry& entry : entries_in({0, stored_.size()})) kick_at(entry, kick % 2 == 0);
    }
    std::vector<float> decoded(stored_.size());
    error({0, stored_.size()}, decoded.data());
    format_.transform.decode(decoded);
    return decoded;
  }

 private:
  struct FieldValues {
    std::vector<float> values;
    std::size_t span;
    std::size_t stride;  // among the combinations, if each weight has an entry
  };
  struct Weights {
    std::size_t first;
    std::size_t count;
  };
  struct Entry {
    std::size_t field;
    Weights weights;
  };

  double cost_at(std::size_t place) const {
    std::vector<float> column(format_.transform.group());
    column[place % column.size()] = 1;
    format_.transform.decode(column);
    double sum = 0;
    for (const double value : column) sum += value * value;
    return sum;
  }

  int below(std::size_t count) { return static_cast<int>(random_.next() % count); }
  int& pick(const Entry& entry) {
    return picks_[entry.field][entry.weights.first / entry.weights.count];
  }

  std::vector<Entry> entries_in(Weights weights) const {
    std::vector<Entry> entries;
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      const std::size_t span = fields_[field].span;
      if (span == 1 || span > weights.count) continue;
      for (std::size_t at = weights.first; at < weights.first + weights.count; at += span) {
        entries.push_back({field, {at, span}});
      }
    }
    return entries;
  }

  // Every value that the weight can take under the shared entries.
  const std::vector<float>& choices_at(std::size_t weight) {
    for (int index = 0; index < format_.value.size(); ++index) {
      using Kind = qj::Node::Kind;
      const qj::Node& node = format_.value[index];
      std::vector<float>& result = nodes_[index];
      const auto combine = [&](auto operation) {
        std::ranges::transform(nodes_[node.left], nodes_[node.right], result.begin(), operation);
      };
      if (node.kind == Kind::constant) std::ranges::fill(result, node.constant);
      if (node.kind == Kind::add) combine(std::plus());
      if (node.kind == Kind::subtract) combine(std::minus());
      if (node.kind == Kind::multiply) combine(std::multiplies());
      if (node.kind != Kind::field) continue;
      const FieldValues& field = fields_[node.left];
      if (field.span > 1) {
        std::ranges::fill(result, field.values[picks_[node.left][weight / field.span]]);
      } else if (!std::exchange(is_filled_[index], true)) {
        for (std::size_t i = 0; i < combinations_; ++i) {
          result[i] = field.values[i / field.stride % field.values.size()];
        }
      }
    }
    return nodes_.back();
  }

  double error(Weights weights, float* decoded = nullptr) {
    double sum = 0;
    std::vector<float> misses(run_);
    for (std::size_t first = weights.first; first < weights.first + weights.count; first += run_) {
      const float* values = &stored_[first];
      std::ranges::fill(misses, INFINITY);
      for (const float choice : choices_at(first)) {
        for (std::size_t i = 0; i < run_; ++i) {
          const float miss = choice - values[i];
          misses[i] = std::abs(miss) < std::abs(misses[i]) ? miss : misses[i];
        }
      }
      for (std::size_t i = 0; i < run_; ++i) {
        sum += costs_[first + i] * misses[i] * misses[i];
        if (decoded != nullptr) decoded[first + i] = values[i] + misses[i];
      }
    }
    return sum;
  }

  // Returns whether it lowered the error by a share worth going on for.
  bool improve(const Entry& entry) {
    const int count = static_cast<int>(fields_[entry.field].values.size());
    const double before = error(entry.weights);
    double least = before;
    int& current = pick(entry);
    const auto attempt = [&](int other) {
      if (other < 0 || other >= count) return;
      const int kept = std::exchange(current, other);
      const double now = error(entry.weights);
      if (!(now < least)) current = kept;
      least = std::min(least, now);
    };
    if (count <= 2 * kRandomTrials) {
      for (int other = 0; other < count; ++other) attempt(other);
    } else {
      for (int trial = 0; trial < kRandomTrials; ++trial) attempt(below(count));
      for (int step = count / 8; step > 0; step /= 2) {
        attempt(current + step);
        attempt(current - step);
      }
    }
    return least < 0.98 * before;
  }

  void descend(Weights weights, const Entry* held) {
    bool moved = true;
    for (int sweep = 0; sweep < 6 && (moved || sweep < 2); ++sweep) {
      moved = false;
      for (const Entry& entry : entries_in(weights)) {
        if (sweep > 0 || held == nullptr || entry.field != held->field) moved |= improve(entry);
      }
    }
  }

  void kick_at(const Entry& entry, bool anywhere) {
    const auto kept = picks_;
    const double before = error(entry.weights);
    const int count = static_cast<int>(fields_[entry.field].values.size());
    const int reach = count / 40 + 2;
    const int nearby = pick(entry) + below(2 * reach + 1) - reach;
    // The mirrored place is that of the other sign, if there is one.
    pick(entry) = anywhere ? below(count)
                           : std::clamp(below(3) == 0 ? count - 1 - nearby : nearby, 0, count - 1);
    descend(entry.weights, &entry);
    if (!(error(entry.weights) < before)) picks_ = kept;
  }

  const qj::Format& format_;
  std::vector<float> stored_;
  std::vector<double> costs_;  // of a squared error at each place, after the transform
  std::size_t run_;            // weights that share all their shared entries
  std::size_t combinations_ = 1;
  std::vector<FieldValues> fields_;
  std::vector<std::vector<int>> picks_;    // by field, then entry: an index into its values
  std::vector<std::vector<float>> nodes_;  // by node, then combination
  std::vector<char> is_filled_ = std::vector<char>(format_.value.size());
  qj::Random random_;
};

}  // namespace

std::vector<float> slow_round_trip(const std::string& descriptor, std::span<const float> row,
                                   unsigned seed) {
  const qj::FormatPtr format = qj::parse_descriptor(descriptor, "descriptor");
  return SlowSearch(*format, row, seed).find();
}

}  // namespace test
