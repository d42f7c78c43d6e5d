// The partition as a pure function, for more threads and nodes than a test machine has.
#include "runtime/ops/partition.hpp"

#include <boost/test/unit_test.hpp>
#include <random>

#include "dispatch/tuning/tuning.hpp"
#include "formats/arithmetic.hpp"
#include "formats/descriptor/catalog.hpp"
#include "support/helpers.hpp"

namespace {

struct Layer {
  std::int64_t out;
  std::int64_t in;
  std::int64_t experts = 1;
  std::int64_t chosen = 1;
};

// From Llama 3.2 1B and 3B, Llama 3 8B and 70B, Qwen3-30B-A3B, gpt-oss-20b and Mixtral 8x7B.
constexpr Layer kLayers[] = {
    {512, 2048},         {2048, 2048},        {8192, 2048},        {2048, 8192},
    {3072, 3072},        {1024, 4096},        {4096, 4096},        {14336, 4096},
    {4096, 14336},       {1024, 8192},        {28672, 8192},       {128256, 8192},
    {768, 2048, 128, 8}, {2048, 768, 128, 8}, {2880, 2880, 32, 4}, {14336, 4096, 8, 2}};

qj::Blocking blocking_on(qj::Isa isa, qj::Core core, std::size_t l2_bytes) {
  const qj::Tuning tuning =
      qj::default_tuning(*qj::find_format("q4_k"), qj::Order::panel, isa, qj::Activations::i8,
                         {.core = core, .l2_bytes = l2_bytes});
  return qj::Blocking::of(tuning);
}

std::vector<qj::Blocking> some_cpus() {
  return {blocking_on(qj::Isa::avx512_vnni, qj::Core::other, 2 << 20),
          blocking_on(qj::Isa::avx512_vnni, qj::Core::zen4, 1 << 20),
          blocking_on(qj::Isa::avx2, qj::Core::other, 256 << 10)};
}

// The first experts are chosen far more often than the last.
std::vector<qj::Batch> batches_of(const Layer& layer, std::int64_t m) {
  std::mt19937 random(m);
  std::vector<std::int64_t> loads(layer.experts);
  for (std::int64_t slot = 0; slot < m * layer.chosen; ++slot) {
    std::size_t expert = random() % (1 + random() % layer.experts);
    while (loads[expert] == m) expert = (expert + 1) % layer.experts;
    ++loads[expert];
  }
  std::vector<qj::Batch> batches;
  for (std::int64_t expert = 0, first = 0; expert < layer.experts; first += loads[expert++]) {
    if (loads[expert] != 0) batches.push_back({expert, {first, first + loads[expert]}});
  }
  return batches;
}

// In rows times strips.
struct Load {
  double products = 0;
  double decoded_strips = 0;
  double fetched_rows = 0;  // for each block of strips

  double work() const { return products + qj::kDecodingRows * decoded_strips; }
  void add(const qj::Blocking& blocking, qj::Range rows, qj::Range strips) {
    products += rows.size() * strips.size();
    decoded_strips += strips.size();
    fetched_rows += rows.size() * qj::ceil_div(strips.size(), blocking.block_strips);
  }
};

// By thread, if none takes over from another.
std::vector<Load> loads_of(const qj::Blocking& blocking, const Layer& layer, std::int64_t m,
                           const std::vector<qj::Batch>& batches, std::uint64_t threads,
                           std::uint64_t nodes) {
  const std::uint64_t shares =
      qj::count_shares(blocking, m * layer.chosen, layer.experts, layer.out, layer.in, threads);
  std::vector<Load> loads(threads);
  for (std::uint64_t thread = 0; thread < threads; ++thread) {
    const qj::Range own = qj::Share{thread, threads}.of(shares);
    for (std::uint64_t index = own.first; index < own.last; ++index) {
      qj::Partition(blocking, batches, layer.out / 16, nodes, {index, shares})
          .for_each([&](const qj::Batch& /*batch*/, qj::Range rows, qj::Range strips) {
            loads[thread].add(blocking, rows, strips);
          });
    }
  }
  return loads;
}

Load sum_of(const std::vector<Load>& loads) {
  Load sum;
  for (const Load& load : loads) {
    sum = {sum.products + load.products, sum.decoded_strips + load.decoded_strips,
           sum.fetched_rows + load.fetched_rows};
  }
  return sum;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(partition)

BOOST_AUTO_TEST_CASE(every_output_lies_in_exactly_one_share) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<std::int64_t>(1 + random() % most); };
  for (int round = 0; round < 2000; ++round) {
    const qj::Blocking blocking = {up_to(16), up_to(16), up_to(4), up_to(100), up_to(16), 1};
    const std::int64_t strips = up_to(40);
    const std::vector<qj::Batch> batches = batches_of({0, 0, up_to(3) * 2, up_to(2)}, up_to(150));
    const auto shares = static_cast<std::uint64_t>(up_to(round % 2 == 0 ? 5 : 300));
    const std::uint64_t nodes = up_to(5);
    std::vector<int> visits(batches.back().rows.last * strips);
    bool whole_tiles = true;
    for (std::uint64_t index = 0; index < shares; ++index) {
      qj::Partition(blocking, batches, strips, nodes, {index, shares})
          .for_each([&](const qj::Batch& batch, qj::Range rows, qj::Range columns) {
            const bool direct = batch.rows.size() <= blocking.direct_rows;
            whole_tiles &= direct ? rows.size() == batch.rows.size()
                                  : rows.first % blocking.tile_rows == 0 &&
                                        rows.size() < blocking.block_rows + blocking.tile_rows;
            whole_tiles &= rows.size() > 0 && columns.size() > 0;
            for (std::int64_t row = rows.first; row < rows.last; ++row) {
              for (std::int64_t strip = columns.first; strip < columns.last; ++strip)
                ++visits.at((batch.rows.first + row) * strips + strip);
            }
          });
    }
    BOOST_TEST_REQUIRE(whole_tiles, "round " << round);
    BOOST_TEST_REQUIRE(std::ranges::count(visits, 1) == visits.size(), "round " << round);
  }
}

// A shape allows that if a thread's part has seven of the pieces that cannot be cut: a strip for a
// direct kernel, or a tile for a batched one.
BOOST_AUTO_TEST_CASE(no_thread_gets_over_115_percent_of_the_mean) {
  double worst = 0;
  int allowing = 0;
  int cases = 0;
  for (const qj::Blocking& blocking : some_cpus()) {
    for (const Layer& layer : kLayers) {
      for (const std::int64_t m : {1, 8, 40, 512}) {
        const std::vector<qj::Batch> batches = batches_of(layer, m);
        const double piece =
            m <= blocking.direct_rows
                ? m + qj::kDecodingRows
                : std::max(blocking.direct_rows + qj::kDecodingRows,
                           blocking.tile_strips * (blocking.tile_rows + qj::kDecodingRows));
        for (std::uint64_t threads = 1; threads <= 128; threads += test::quick() ? 21 : 1) {
          const std::vector<Load> loads =
              loads_of(blocking, layer, m, batches, threads, threads > 32 ? 1 + threads % 4 : 1);
          const double mean = sum_of(loads).work() / static_cast<double>(threads);
          const double most = std::ranges::max(loads, {}, &Load::work).work();
          const bool allows = mean >= 7 * piece;
          // Too little work for all threads is left to fewer.
          const double least_share =
              static_cast<double>(blocking.share_work) / 16 / layer.in * (1 + qj::kDecodingRows);
          const double limit = allows ? 1.15 * mean : std::max(mean, least_share) + 1.5 * piece;
          if (most > limit) {
            BOOST_ERROR(layer.out << " x " << layer.in << ", M = " << m << ", " << threads
                                  << " threads: " << most << " against a mean of " << mean);
          }
          worst = allows ? std::max(worst, most / mean) : worst;
          allowing += allows ? 1 : 0;
          ++cases;
        }
      }
    }
  }
  BOOST_TEST_MESSAGE(allowing << " of " << cases << " cases allow it; the worst has " << worst);
  BOOST_TEST(2 * allowing > cases);
}

BOOST_AUTO_TEST_CASE(a_small_matrix_still_gets_a_share_for_each_strip) {
  BOOST_TEST(qj::count_shares(some_cpus()[0], 1, 1, 1024, 4096, 128) == 64);
  BOOST_TEST(qj::count_shares(some_cpus()[0], 1, 1, 64, 256, 128) == 1);
}

// How many rows each decoded strip serves, and how many strips each fetched row.
BOOST_AUTO_TEST_CASE(a_batch_keeps_its_cache_reuse) {
  for (const qj::Blocking& blocking : some_cpus()) {
    for (const Layer& layer : kLayers) {
      if (layer.experts > 1) continue;
      for (const std::uint64_t threads : {1, 2, 7, 16, 64, 96, 128}) {
        BOOST_TEST_INFO_SCOPE(layer.out << " x " << layer.in << ", " << threads << " threads");
        const Load all = sum_of(loads_of(blocking, layer, 512, batches_of(layer, 512), threads, 1));
        const bool roomy = layer.out >= 64 * threads;
        BOOST_TEST(all.products / all.decoded_strips >= (roomy ? 100 : 20));
        BOOST_TEST(all.products / all.fetched_rows >= (roomy ? 5 : 1.4));
      }
    }
  }
}

// The shares that fill new weights are those of one row that meets every expert.
BOOST_AUTO_TEST_CASE(a_node_multiplies_the_strips_that_it_filled) {
  const qj::Blocking blocking = some_cpus()[0];
  for (const Layer& layer : kLayers) {
    for (const std::uint64_t nodes : {2, 4}) {
      const std::int64_t strips = layer.out / 16;
      const auto stays_on_its_node = [&](const qj::Blocking& cut,
                                         std::span<const qj::Batch> batches, std::uint64_t shares) {
        bool stays = true;
        for (std::uint64_t index = 0; index < shares; ++index) {
          const qj::Range own = qj::Share{index * nodes / shares, nodes}.of(strips);
          qj::Partition(cut, batches, strips, nodes, {index, shares})
              .for_each([&](const qj::Batch& /*batch*/, qj::Range /*rows*/, qj::Range columns) {
                stays &= columns.within(own) == columns;
              });
        }
        return stays;
      };
      BOOST_TEST(stays_on_its_node({}, batches_of({0, 0, layer.experts, layer.experts}, 1), 256));
      for (const std::int64_t m : {1, 512})
        BOOST_TEST(stays_on_its_node(blocking, batches_of(layer, m), 64));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()
