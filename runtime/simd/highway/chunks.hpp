// Where a token has one decay, a few tokens share each pass over the state. With S the state before
// them, and kept(s, t) the product of the decays after token s up to t:
//
//   seen(t, v) = kept(-1, t) S.v + the sum over s of kept(s, t) change(s) key(s).v
//   change(t)  = strength * (x - seen(t, key(t))), with s < t
//   y(t)       = seen(t, query(t)), with s <= t
//   S          = kept(-1, last) S + the sum over s of kept(s, last) change(s) key(s)
//
// A scan's change is only strength * x.
namespace qj::HWY_NAMESPACE {

constexpr int kChunkTokens = 4;
static_assert(kChunkTokens == kRowsAtOnce, "a chunk's keys take the place of some rows");

// sums[t] gets the dot products of `count` rows with the vector of token t.
HWY_INLINE void dot_with_tokens(TokenRows<const float> rows, int count, int width,
                                TokenRows<const float> tokens, RowSums (&sums)[kChunkTokens],
                                int first_sum) {
  constexpr int kAtOnce = kLanes / 4;  // whose sums fill half of the registers
  for (int first = 0; first < count; first += kRowsAtOnce) {
    for (int token = 0; token < kChunkTokens; token += kAtOnce) {
      Floats dots[kAtOnce][kRowsAtOnce];
      for (auto& of_token : dots) {
        for (Floats& dot : of_token) dot = all(0);
      }
      for (int i = 0; i < width; i += kLanes) {
        Floats values[kRowsAtOnce];
        for (int row = 0; row < kRowsAtOnce; ++row) values[row] = load(rows[first + row] + i);
        for (int t = 0; t < kAtOnce; ++t) {
          const Floats other = load(tokens[token + t] + i);
          for (int row = 0; row < kRowsAtOnce; ++row)
            dots[t][row] = hn::MulAdd(values[row], other, dots[t][row]);
        }
      }
      for (int t = 0; t < kAtOnce; ++t) sums[token + t].put(first_sum + first, dots[t]);
    }
  }
}

template <bool kRecalls>
class Chunk {
 public:
  // The first tokens of `call`.
  HWY_INLINE void run(const Recurrence& call) {
    read_gates(call);
    // The keys follow the state's rows.
    const auto multiply = [&](TokenRows<const float> tokens, RowSums(&sums)[kChunkTokens]) {
      dot_with_tokens({call.before, call.width}, call.rows, call.width, tokens, sums, 0);
      dot_with_tokens(call.keys, kChunkTokens, call.width, tokens, sums, call.rows);
    };
    if (kRecalls) multiply(call.keys, with_keys_);
    multiply(call.queries, with_queries_);
    for (int t = 0; t < kChunkTokens; ++t) solve(call, t);
    update(call);
  }

 private:
  HWY_INLINE void read_gates(const Recurrence& call) {
    alignas(64) float values[kLanes] = {};
    for (int t = 0; t < kChunkTokens; ++t) values[t] = *call.gates[t];
    Floats logarithms = load(values);
    if (kRecalls) {
      for (int t = 0; t < kChunkTokens; ++t) strengths_[t] = *call.strengths[t];
    } else {
      store(softplus(logarithms), strengths_);
      logarithms = load(strengths_) * all(*call.rates);
    }
    store(logarithms, values);
    whole_decay_ = hn::GetLane(factor_of(all((values[0] + values[1]) + (values[2] + values[3]))));
    store(exponential(logarithms), decays_);
  }

  HWY_INLINE void solve(const Recurrence& call, int t) {
    for (int s = 0; s < t; ++s) kept_[s] *= decays_[t];
    kept_[t] = 1;
    kept_of_state_ = (t == 0 ? 1 : kept_of_state_) * decays_[t];
    // What the state, with the first `count` changes, gives for one vector.
    const auto answer = [&](const float* dots, int count, auto at) {
      Floats sum = all(kept_of_state_) * at.from(dots);
      for (int s = 0; s < count; ++s)
        sum = hn::MulAdd(all(kept_[s] * dots[call.rows + s]), at.from(changes_[s]), sum);
      return sum;
    };
    const int sums = call.rows + kChunkTokens;
    const float* with_key = kRecalls ? with_keys_[t].finish(sums) : nullptr;
    const float* with_query = with_queries_[t].finish(sums);
    for_vectors(call.rows, [&](auto at) {
      Floats news = at.from(call.x[t]);
      if (kRecalls) news -= answer(with_key, t, at);
      at.put(all(strengths_[t]) * news, changes_[t]);
      at.put(all(kRecalls ? call.scale : 1) * answer(with_query, t + 1, at), call.y[t]);
    });
  }

  HWY_INLINE void update(const Recurrence& call) {
    for (int t = 0; t < kChunkTokens; ++t)
      for_vectors(call.rows,
                  [&](auto at) { at.put(at.from(changes_[t]) * all(kept_[t]), changes_[t]); });
    const Floats factor = all(whole_decay_);
    if (whole_decay_ < 0)
      return add_changes(call, [=](Floats s) { return hn::MulAdd(s, factor, s); });
    add_changes(call, [=](Floats s) { return s * factor; });
  }

  template <class Decayed>
  HWY_INLINE void add_changes(const Recurrence& given, Decayed decayed) const {
    const Recurrence call = given;  // a store could change the caller's
    constexpr int kAtOnce = kLanes / 4;
    for (int first = 0; first < call.rows; first += kAtOnce) {
      Floats changes[kAtOnce][kChunkTokens];
      for (int row = 0; row < kAtOnce; ++row) {
        for (int t = 0; t < kChunkTokens; ++t) changes[row][t] = all(changes_[t][first + row]);
      }
      for (int i = 0; i < call.width; i += kLanes) {
        const std::int64_t start = first * call.width + i;
        Floats state[kAtOnce];
        for (int row = 0; row < kAtOnce; ++row)
          state[row] = decayed(load(call.before + start + row * call.width));
        for (int t = 0; t < kChunkTokens; ++t) {
          const Floats key = load(call.keys[t] + i);
          for (int row = 0; row < kAtOnce; ++row)
            state[row] = hn::MulAdd(changes[row][t], key, state[row]);
        }
        for (int row = 0; row < kAtOnce; ++row)
          store(state[row], call.after + start + row * call.width);
      }
    }
  }

  RowSums with_keys_[kChunkTokens];
  RowSums with_queries_[kChunkTokens];
  alignas(64) float changes_[kChunkTokens][Recurrence::kMostRows];
  float strengths_[kLanes];
  float decays_[kLanes];
  float kept_[kChunkTokens] = {};  // of each change, by the latest token
  float kept_of_state_ = 1;
  float whole_decay_ = 1;  // as by factor_of
};

// Returns the tokens that are left.
template <bool kRecalls>
Recurrence run_chunks(Recurrence call) {
  if (call.decays_by_column || call.tokens < kChunkTokens) return call;
  Chunk<kRecalls> chunk;
  for (; call.tokens >= kChunkTokens; call.tokens -= kChunkTokens) {
    for (int t = kChunkTokens; t < 2 * kChunkTokens && t < call.tokens; ++t)
      prefetch_token(call, t);
    chunk.run(call);
    call.before = call.after;
    call.y.first = call.y[kChunkTokens];
    for (auto* rows : {&call.x, &call.keys, &call.queries, &call.gates, &call.strengths})
      rows->first = (*rows)[kChunkTokens];
  }
  return call;
}

}  // namespace qj::HWY_NAMESPACE
