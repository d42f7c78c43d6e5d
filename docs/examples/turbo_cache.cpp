// Keeps a growing cache in turbo3, at 3.1 bits a value, and attends to it after every token.
#include <quantjit/attention.hpp>

#include <cstdio>
#include <random>

using namespace quantjit;

namespace {

constexpr std::uint64_t kHeads = 8;
constexpr std::uint64_t kCacheHeads = 2;
constexpr std::uint64_t kWidth = 128;
constexpr Shape kToken = {.out = kCacheHeads, .in = kWidth};

class GrowingCache {
 public:
  void append(std::span<const float> token) {
    bytes_.resize(bytes_.size() + token_bytes_);
    const Cache grown = view();
    grown.store(grown.positions - 1, token);
  }
  Cache view() const {
    return {.format = format_,
            .bytes = bytes_,
            .positions = bytes_.size() / token_bytes_,
            .heads = kCacheHeads,
            .width = kWidth};
  }

 private:
  Format format_ = Format::find("turbo3");
  std::uint64_t token_bytes_ = format_.packed_size(Order::row_major, kToken);
  std::vector<std::byte> bytes_;
};

}  // namespace

int main() try {
  constexpr int kTokens = 500;
  constexpr int kSought = 42;
  const Context context;
  GrowingCache keys;
  GrowingCache values;
  std::mt19937 random(1);
  std::normal_distribution<float> gaussian;
  std::vector<float> key(kCacheHeads * kWidth);
  std::vector<float> q(kHeads * kWidth);
  std::vector<float> y(kHeads * kWidth);

  // Each value holds its position, and one query looks for a key that it saw early on.
  for (int position = 0; position < kTokens; ++position) {
    for (float& element : key) element = gaussian(random);
    keys.append(key);
    values.append(std::vector<float>(kCacheHeads * kWidth, static_cast<float>(position)));
    if (position == kSought) {
      for (std::uint64_t i = 0; i < kWidth; ++i) q[i] = 2 * key[i];
    }
    Attention(q, keys.view(), values.view(), y, {.heads = kHeads}).run(context);
  }
  float found = 0;
  for (const float element : std::span(y).first(kWidth)) found += element / kWidth;
  std::printf("sought %d and found %.1f, among %d tokens in %zu bytes\n", kSought, found, kTokens,
              keys.view().bytes.size() + values.view().bytes.size());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
