// A part of <quantjit/quantjit.hpp>: what runs a product.
#pragma once

#include <quantjit/parts/matmul.hpp>

#include <functional>

namespace quantjit {

struct ContextOptions {
  Isa isa = Isa::best;
  std::uint64_t threads = 0;
  std::function<void(std::string_view line)> log = nullptr;  // may be called from any thread
  std::shared_ptr<const qj_profile> profile = nullptr;       // takes a Profile; see tuning.hpp
  std::uint64_t nodes = 0;
  decltype(qj_context_options::run_team) run_team = nullptr;
  decltype(qj_context_options::run_team_with) run_team_with = nullptr;
  void* team = nullptr;
};

class Context {
 public:
  explicit Context(const ContextOptions& options = {}) {
    qj_context_options c_options = QJ_INIT(qj_context_options);
    c_options.isa = static_cast<qj_isa>(options.isa);
    c_options.threads = options.threads;
    c_options.nodes = options.nodes;
    c_options.run_team = options.run_team;
    c_options.run_team_with = options.run_team_with;
    c_options.team = options.team;
    c_options.profile = options.profile.get();
    using Log = decltype(options.log);
    const auto log = options.log ? std::make_shared<Log>(options.log) : nullptr;
    c_options.log_data = log.get();
    if (log) c_options.log = [](void* to, const char* line) { (*static_cast<Log*>(to))(line); };
    qj_context* context = nullptr;
    detail::check(qj_context_create(&c_options, &context));
    handle_.reset(context, [log](qj_context* done) { qj_context_destroy(done); });
  }

  void matmulWT(std::span<const float> x, const AnyWeights& w, std::span<float> y,
                Activations activations = Activations::f32) const {
    const qj_matmul call =
        detail::product(detail::count_rows(x.size(), w, y.size()), x, w, y, activations);
    detail::check(qj_matmul_wt(handle(), &call));
  }
  void matmulWT(InputSpan x, const AnyWeights& w, OutputSpan y,
                const MatmulOptions& options) const {
    matmulWT(Matmul(x, w, y, options));
  }
  void matmulWT(const Matmul& call) const { detail::check(qj_matmul_wt(handle(), call.get())); }

  // As AnyWeights::prepack and AnyWeights::quantize, on the context's threads.
  AnyWeights prepack(const AnyWeights& w, Order to, Buffer buffer = std::nullopt) const {
    return w.prepack_on(handle(), to, buffer);
  }
  template <Order to>
  Weights<to> prepack(const AnyWeights& w, Buffer buffer = std::nullopt) const {
    return Weights<to>(prepack(w, to, buffer));
  }
  AnyWeights quantize(const Format& format, Order order, const Shape& shape,
                      std::span<const float> values, Buffer buffer = std::nullopt,
                      const QuantizeOptions& options = {}) const {
    return AnyWeights::quantize_on(handle(), format, order, shape, values, buffer, options);
  }

  // The host's own threads: see qj_matmul_prepare.
  std::uint64_t workspace_size(const Matmul& call) const {
    return detail::number<std::uint64_t>(qj_matmul_workspace_size, handle(), call.get());
  }
  std::uint64_t share_count(const Matmul& call, std::uint64_t threads) const {
    return detail::number<std::uint64_t>(qj_matmul_share_count, handle(), call.get(), threads);
  }
  void prepare(const Matmul& call, std::span<std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(
        qj_matmul_prepare(handle(), call.get(), workspace.data(), workspace.size(), ith, nth));
  }
  void compute(const Matmul& call, std::span<const std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(
        qj_matmul_compute(handle(), call.get(), workspace.data(), workspace.size(), ith, nth));
  }

  Info<qj_kernel_info> kernel(const AnyWeights& w, std::uint64_t m,
                              Activations activations = Activations::f32) const {
    const qj_matmul call = detail::product(m, {}, w, {}, activations);
    return detail::info<qj_kernel_info>(qj_matmul_get_kernel, handle_, &call);
  }
  Info<qj_kernel_info> kernel(const Matmul& call) const {
    return detail::info<qj_kernel_info>(qj_matmul_get_kernel, handle_, call.get());
  }
  Info<qj_context_info> info() const {
    return detail::info<qj_context_info>(qj_context_get_info, handle_);
  }
  qj_context* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<qj_context> handle_;
};

}  // namespace quantjit
