// The recurrent layers, token by token: each passes over a block of the state once.
namespace qj::HWY_NAMESPACE {

// s = decayed(s) + change * key for each row. `outputs` gets s . query, and `probed` s . probe.
template <bool kProbes, class Decayed>
HWY_INLINE void advance(const Recurrence& call, std::int64_t token, const float* changes,
                        Decayed decayed, RowSums& outputs, const float* probe, RowSums* probed) {
  const int width = call.width;
  const float* key = call.keys[token];
  const float* query = call.queries[token];
  for (int first = 0; first < call.rows; first += kRowsAtOnce) {
    const float* before = (token == 0 ? call.before : call.after) + first * width;
    float* after = call.after + first * width;
    // The next block is on its way meanwhile.
    for (int i = 0; token == 0 && i < kRowsAtOnce * width; i += 16)
      hwy::Prefetch(before + call.rows * width + i);
    Floats with_query[kRowsAtOnce] = {all(0), all(0), all(0), all(0)};
    Floats with_probe[kRowsAtOnce] = {all(0), all(0), all(0), all(0)};
    const Floats change[] = {all(changes[first]), all(changes[first + 1]), all(changes[first + 2]),
                             all(changes[first + 3])};
    for (int i = 0; i < width; i += kLanes) {
      const Floats keys = load(key + i);
      const Floats queries = load(query + i);
      const Floats probes = kProbes ? load(probe + i) : keys;
      Floats state[kRowsAtOnce];
      for (int row = 0; row < kRowsAtOnce; ++row)
        state[row] = decayed(first + row, i, load(before + row * width + i));
      for (int row = 0; row < kRowsAtOnce; ++row) {
        state[row] = hn::MulAdd(change[row], keys, state[row]);
        store(state[row], after + row * width + i);
        with_query[row] = hn::MulAdd(state[row], queries, with_query[row]);
        if constexpr (kProbes) with_probe[row] = hn::MulAdd(state[row], probes, with_probe[row]);
      }
    }
    outputs.put(first, with_query);
    if constexpr (kProbes) probed->put(first, with_probe);
  }
}

// A token's key meets the state while the token before it is being written.
void delta_rule(const Recurrence& whole) {
  if (!has_whole_vectors(whole)) return kReferenceRows.delta_rule(whole);
  const Recurrence call = run_chunks<true>(whole);
  if (call.tokens == 0) return;
  Decay decays[2];
  alignas(64) float probe[kWidestState];
  const auto look_ahead = [&](std::int64_t token) {
    Decay& decay = decays[token % 2];
    decay.set(call.gates[token], call.decays_by_column, call.width);
    decay.with([&](auto decayed) {
      for (int i = 0; i < call.width; i += kLanes)
        store(decayed(0, i, load(call.keys[token] + i)), probe + i);
    });
  };
  RowSums recalled;
  RowSums outputs;
  look_ahead(0);
  for (int first = 0; first < call.rows; first += kRowsAtOnce) {
    Floats sums[kRowsAtOnce] = {all(0), all(0), all(0), all(0)};
    for (int i = 0; i < call.width; i += kLanes) {
      for (int row = 0; row < kRowsAtOnce; ++row)
        sums[row] = hn::MulAdd(load(call.before + (first + row) * call.width + i), load(probe + i),
                               sums[row]);
    }
    recalled.put(first, sums);
  }
  for (std::int64_t token = 0; token < call.tokens; ++token) {
    alignas(64) float changes[Recurrence::kMostRows];
    const float* known = recalled.finish(call.rows);
    const Floats strength = all(*call.strengths[token]);
    for_vectors(call.rows, [&](auto at) {
      at.put(strength * (at.from(call.x[token]) - at.from(known)), changes);
    });
    if (token + 1 < call.tokens) look_ahead(token + 1);
    if (token + 3 < call.tokens) prefetch_token(call, token + 3);
    decays[token % 2].with([&](auto decayed) {
      advance<true>(call, token, changes, decayed, outputs, probe, &recalled);
    });
    const float* y = outputs.finish(call.rows);
    for_vectors(call.rows, [&](auto at) { at.put(at.from(y) * all(call.scale), call.y[token]); });
  }
}

void scan(const Recurrence& whole) {
  if (!has_whole_vectors(whole)) return kReferenceRows.scan(whole);
  const Recurrence call = run_chunks<false>(whole);
  const int rate_step = call.rows_are_heads ? call.width : 0;
  RowSums outputs;
  Decay decay;
  for (std::int64_t token = 0; token < call.tokens; ++token) {
    alignas(64) float times[Recurrence::kMostRows];
    alignas(64) float changes[Recurrence::kMostRows];
    const Floats shared_time = softplus(all(*call.gates[token]));
    for_vectors(call.rows, [&](auto at) {
      const Floats time = call.rows_are_heads ? softplus(at.from(call.gates[token])) : shared_time;
      at.put(time, times);
      at.put(time * at.from(call.x[token]), changes);
    });
    if (token + 3 < call.tokens) prefetch_token(call, token + 3);
    const auto run = [&](auto decayed) {
      advance<false>(call, token, changes, decayed, outputs, nullptr, nullptr);
    };
    if (call.decays_by_column) {
      run([&](int row, int i, Floats state) {
        return times_factor(state,
                            factor_of(all(times[row]) * load(call.rates + row * rate_step + i)));
      });
    } else {
      const float logarithm = hn::GetLane(shared_time) * *call.rates;
      decay.set(&logarithm, false, call.width);
      decay.with(run);
    }
    const float* y = outputs.finish(call.rows);
    for_vectors(call.rows, [&](auto at) { at.put(at.from(y), call.y[token]); });
  }
}

// The channels lie along the lanes, so the weights and the state are transposed first.
template <int kTaps>
void convolve_with(const Convolution& call) {
  const int channels = call.rows;
  alignas(64) float weights[kTaps][Convolution::kMostRows];
  alignas(64) float earlier[kTaps - 1][Convolution::kMostRows];
  for (int channel = 0; channel < channels; ++channel) {
    for (int tap = 0; tap < kTaps; ++tap)
      weights[tap][channel] = call.weights[channel * kTaps + tap];
    for (int tap = 0; tap < kTaps - 1; ++tap)
      earlier[tap][channel] = call.before[channel * (kTaps - 1) + tap];
  }
  const float* window[kTaps];
  for (int tap = 1; tap < kTaps; ++tap) window[tap] = earlier[tap - 1];
  for (std::int64_t token = 0; token < call.tokens; ++token) {
    for (int tap = 0; tap < kTaps; ++tap)
      window[tap] = tap + 1 < kTaps ? window[tap + 1] : call.x[token];
    const std::int64_t later = std::min(token + 4, call.tokens - 1);
    for_vectors(channels, [&](auto at) {
      hwy::Prefetch(call.x[later] + at.start);
      hwy::Prefetch(call.y[later] + at.start);
      Floats y = call.bias != nullptr ? at.from(call.bias) : all(0);
      for (int tap = 0; tap < kTaps; ++tap)
        y = hn::MulAdd(at.from(weights[tap]), at.from(window[tap]), y);
      at.put(call.has_silu ? y * sigmoid(y) : y, call.y[token]);
    });
  }
  float* HWY_RESTRICT after = call.after;
  for (int channel = 0; channel < channels; ++channel) {
    for (int tap = 1; tap < kTaps; ++tap)
      after[channel * (kTaps - 1) + tap - 1] = window[tap][channel];
  }
}

void convolve(const Convolution& call) {
  if (call.width == 1) return convolve_with<2>(call);
  if (call.width == 2) return convolve_with<3>(call);
  if (call.width == 3) return convolve_with<4>(call);
  kReferenceRows.convolve(call);
}

}  // namespace qj::HWY_NAMESPACE
