#include "graph/fusions.hpp"

#include "graph/product.hpp"
#include "graph/recurrences.hpp"

namespace quantjit::llama {
namespace {

using Counts = decltype(Tensor::counts);

// Whether two tensors are the same values in the same order.
bool are_alike(const Tensor& a, const Tensor& b) {
  return &a == &b || (&a.stored() == &b.stored() && a.data == b.data && a.size() == b.size() &&
                      a.counts[0] == b.counts[0] && a.is_contiguous() && b.is_contiguous());
}

// Tries the patterns that start from one node. Each collects its members as it goes.
class Matcher {
 public:
  Matcher(const Flow& flow, int start) : flow_(flow), start_(start) {}

  std::optional<Fusion> match() {
    const std::string_view op = flow_.nodes[start_].op;
    members_ = {start_};
    if (op == "MUL_MAT_ID") return sum_of_experts();
    if (op == "SSM_CONV") return convolution();
    if (op == "GATED_DELTA_NET" || op == "SSM_SCAN") return recurrence();
    return op.find("GLU") != op.npos ? gated_product() : std::nullopt;
  }

 private:
  const Tensor& tensor(int node) const { return *flow_.nodes[node].tensor; }
  bool is(int node, std::string_view op) const { return node >= 0 && flow_.nodes[node].op == op; }

  // The node that made a source for one member alone; -1 if there is none.
  int maker(const Tensor& source) const {
    const int node = flow_.maker_of(source);
    return node >= 0 && flow_.sole_user(node) >= 0 && are_alike(source, tensor(node)) ? node : -1;
  }
  // Whether a node has a result as its first source, and as no other.
  bool continues_from(int user, int node) const {
    const auto& sources = tensor(user).sources;
    return are_alike(*sources[0], tensor(node)) &&
           std::none_of(sources.begin() + 1, sources.end(), [&](const Tensor* source) {
             return source != nullptr && flow_.maker_of(*source) == node;
           });
  }
  // The only user of a result, if it is such an operation and continues from that; or -1.
  int next(int node, std::string_view op) const {
    const int user = flow_.sole_user(node);
    return is(user, op) && continues_from(user, node) ? user : -1;
  }
  void absorb(int node) {
    members_.push_back(node);
    vanished_.push_back(node);
  }
  // The last member's result vanishes into `node`, which is returned.
  int extend(int last, int node) {
    vanished_.push_back(last);
    members_.push_back(node);
    return node;
  }

  template <class Parts>
  Fusion fusion(int anchor, void (*add)(Builder&, const Parts&), Parts parts) {
    std::ranges::sort(members_);
    return {members_, vanished_, anchor,
            [add, parts = std::move(parts)](Builder& to) { add(to, parts); }};
  }

  // The bias that `node` adds to a product; null if it adds none.
  const Tensor* bias_of(int node, const Tensor& product) const {
    const Tensor& add = tensor(node);
    const Tensor& weights = *product.sources[0];
    const bool is_routed = product.op == flow_.host.mul_mat_id;
    const bool fits = is_routed ? is(node, "ADD_ID") && add.sources[2] == product.sources[2]
                                : is(node, "ADD") && weights.rows() == weights.counts[1];
    return fits && add.sources[1]->counts == Counts{weights.counts[1], weights.counts[2], 1, 1}
               ? add.sources[1]
               : nullptr;
  }

  // A product, perhaps with a bias, that gives `source`.
  std::pair<const Tensor*, const Tensor*> projection(const Tensor& source) {
    const int last = maker(source);
    const bool adds = is(last, "ADD") || is(last, "ADD_ID");
    const int product = adds ? maker(*tensor(last).sources[0]) : last;
    if (product < 0 || !flow_.host.is_product(tensor(product))) return {};
    const Tensor* bias = adds ? bias_of(last, tensor(product)) : nullptr;
    if (adds && (bias == nullptr || !continues_from(last, product))) return {};
    if (adds) absorb(last);
    absorb(product);
    return {&tensor(product), bias};
  }

  std::optional<Fusion> gated_product() {
    const Tensor& op = tensor(start_);
    const std::optional<Glu> glu = Glu::of(flow_.nodes[start_].op, op);
    if (!glu) return {};
    ProductParts parts = {.result = &op, .glu = *glu};
    const Tensor& gates = *op.sources[0];
    const Tensor* values = op.sources[1];
    if (values != nullptr && &values->stored() != &gates.stored()) {
      std::tie(parts.gate, parts.gate_bias) = projection(gates);
      std::tie(parts.product, parts.bias) = projection(*values);
      if (parts.gate == nullptr || parts.product == nullptr ||
          parts.gate->op != parts.product->op ||
          parts.gate->sources[1] != parts.product->sources[1] ||
          parts.gate->sources[2] != parts.product->sources[2])
        return {};
      return fusion(start_, add_product, parts);
    }
    // One product gives both halves.
    const Tensor& both = gates.stored();
    std::tie(parts.product, parts.bias) = projection(values != nullptr ? both : gates);
    if (parts.product == nullptr || parts.bias != nullptr || both.counts[0] != 2 * op.counts[0])
      return {};
    parts.gate = parts.product;
    if (values != nullptr) {
      parts.glu.is_swapped = gates.data > values->data;
      const auto [first, second] = std::minmax(gates.data, values->data);
      if (first != both.data || second != first + sizeof(float) * op.counts[0] ||
          op.rows() != both.rows() || !is_half_of(gates, both) || !is_half_of(*values, both))
        return {};
    }
    return fusion(start_, add_product, parts);
  }

  static bool is_half_of(const Tensor& half, const Tensor& both) {
    for (int axis = 1; axis < 4; ++axis) {
      if (half.counts[axis] != both.counts[axis] ||
          (half.counts[axis] > 1 && half.steps[axis] != both.steps[axis]))
        return false;
    }
    return half.has_float_rows();
  }

  // The results of one choice, for all tokens.
  static bool is_choice(const Tensor& view, const Tensor& all, std::int64_t choice) {
    return &view.stored() == &all && view.data == all.data + choice * all.steps[1] &&
           view.has_float_rows() && view.counts == Counts{all.counts[0], all.counts[2], 1, 1} &&
           (view.counts[1] == 1 || view.steps[1] == all.steps[2]);
  }

  // experts [+ bias] * factors ..., and then a chain of additions over the choices.
  std::optional<Fusion> sum_of_experts() {
    ProductParts parts = {.product = &tensor(start_)};
    const auto [width, choices, tokens, one] = parts.product->counts;
    int last = start_;
    const int add = next(last, "ADD_ID");
    if (add >= 0) parts.bias = bias_of(add, *parts.product);
    if (add >= 0 && parts.bias != nullptr) last = extend(last, add);
    for (int times = 0; (times = next(last, "MUL")) >= 0; last = extend(last, times)) {
      if (tensor(times).sources[1]->counts != Counts{1, choices, tokens, 1}) return {};
      parts.factors.push_back(tensor(times).sources[1]);
    }
    const Node& weighted = flow_.nodes[last];
    if (parts.factors.empty() || choices < 2 || weighted.escapes ||
        std::ssize(weighted.users) != choices - 1 ||
        weighted.tensor->counts != parts.product->counts)
      return {};
    for (std::int64_t choice = 1; choice < choices; ++choice) {
      const int add = weighted.users[choice - 1];
      const bool continues =
          choice == 1 ? is(add, "ADD") && is_choice(*tensor(add).sources[0], *weighted.tensor, 0)
                      : add == next(last, "ADD");
      if (!continues || !is_choice(*tensor(add).sources[1], *weighted.tensor, choice) ||
          tensor(add).viewed != nullptr)
        return {};
      last = extend(last, add);
    }
    parts.result = &tensor(last);
    return fusion(last, add_product, parts);
  }

  // The GET_ROWS that gives these states, if nobody else needs its result.
  const Tensor* fetch_of(const Tensor& states) {
    const int fetch = flow_.maker_of(states);
    if (!is(fetch, "GET_ROWS") || flow_.sole_user(fetch) < 0 || states.data != tensor(fetch).data ||
        states.size() != tensor(fetch).size() || !states.is_contiguous())
      return nullptr;
    absorb(fetch);
    return &tensor(fetch);
  }

  std::optional<Fusion> recurrence() {
    const Node& node = flow_.nodes[start_];
    RecurrenceParts parts = RecurrenceParts::alone(*node.tensor);
    if (node.op != "SSM_SCAN") parts.fetch = fetch_of(*node.tensor->sources[5]);
    const std::byte* states =
        node.tensor->data + sizeof(float) * states_start(node.op, *node.tensor);
    std::vector<int> state_users;
    std::ranges::copy_if(node.users, std::back_inserter(state_users), [&](int user) {
      return std::ranges::any_of(tensor(user).sources, [&](const Tensor* source) {
        return source != nullptr && &source->stored() == node.tensor &&
               source->data + flow_.host.bytes_of(*source) > states;
      });
    });
    if (!node.escapes && state_users.size() == 1 && is(state_users[0], "CPY")) {
      const Tensor& store = tensor(state_users[0]);
      if (store.sources[0]->data == states && store.sources[0]->is_contiguous() &&
          &store.stored() != node.tensor) {
        extend(start_, state_users[0]);
        parts.stores = {&store};
      }
    }
    if (members_.size() == 1) return {};
    return fusion(start_, add_recurrence, parts);
  }

  // The copies of the window's last columns. Returns whether the convolution is its only other
  // user.
  bool find_stores(const Node& window, RecurrenceParts& parts) const {
    const Tensor& all = *window.tensor;
    const std::int64_t tokens = parts.op->counts[1];
    parts.stores.resize(window.users.size() - 1);
    for (const int user : window.users) {
      if (user == start_) continue;
      const Tensor& columns = *tensor(user).sources[0];
      const std::int64_t back = tokens - (columns.data - all.data) / std::ptrdiff_t{sizeof(float)};
      if (!is(user, "CPY") || &columns.stored() != &all || back < 0 ||
          back >= std::min(std::ssize(parts.stores), tokens) || parts.stores[back] != nullptr ||
          columns.counts != Counts{all.counts[0] - tokens, all.counts[1], all.counts[2], 1} ||
          !std::equal(all.steps.begin(), all.steps.begin() + 3, columns.steps.begin()))
        return false;
      parts.stores[back] = &tensor(user);
    }
    return true;
  }

  std::optional<Fusion> convolution() {
    RecurrenceParts parts = RecurrenceParts::alone(tensor(start_));
    const int window = flow_.maker_of(*parts.op->sources[0]);
    if (is(window, "CONCAT") && &tensor(window) == parts.op->sources[0] &&
        tensor(window).parameters[0] == 0 && !flow_.nodes[window].escapes &&
        find_stores(flow_.nodes[window], parts)) {
      parts.window = &tensor(window);
      members_ = flow_.nodes[window].users;
      absorb(window);
      parts.fetch = fetch_of(*parts.window->sources[0]);
    } else {
      parts.stores.clear();
    }
    int last = start_;
    if (const int add = next(last, "ADD");
        add >= 0 && tensor(add).sources[1]->counts == Counts{parts.op->counts[0], 1, 1, 1}) {
      parts.bias = tensor(add).sources[1];
      last = extend(last, add);
    }
    if (const int silu = next(last, "SILU"); silu >= 0) {
      parts.has_silu = true;
      last = extend(last, silu);
    }
    parts.result = &tensor(last);
    if (members_.size() == 1 || parts.result->counts != parts.op->counts) return {};
    return fusion(last, add_recurrence, parts);
  }

  const Flow& flow_;
  int start_;
  std::vector<int> members_;
  std::vector<int> vanished_;
};

}  // namespace

bool Fusion::is_safe(const Flow& flow) const {
  const auto has = [](const std::vector<int>& list, int node) {
    return std::ranges::count(list, node) != 0;
  };
  const auto disturbs = [&](const Tensor& writer, const Tensor& other) {
    return flow.share_bytes(writer, other) ||
           std::ranges::any_of(other.sources, [&](const Tensor* source) {
             return source != nullptr && flow.share_bytes(writer, *source);
           });
  };
  for (const int member : members) {
    const Tensor& own = *flow.nodes[member].tensor;
    // What runs in place is no result of its own, and others may see it.
    if (has(vanished, member) && own.viewed != nullptr) return false;
    for (int between = std::min(member, anchor) + 1; between < std::max(member, anchor);
         ++between) {
      const Tensor& other = *flow.nodes[between].tensor;
      if (!has(members, between) && (disturbs(other, own) || disturbs(own, other))) return false;
    }
  }
  return true;
}

std::vector<Fusion> find_fusions(const Flow& flow) {
  std::vector<Fusion> fusions;
  std::vector<bool> is_taken(flow.nodes.size());
  for (int start = 0; start < std::ssize(flow.nodes); ++start) {
    if (!flow.nodes[start].is_ours || is_taken[start]) continue;
    std::optional<Fusion> fusion;
    try {
      fusion = Matcher(flow, start).match();
    } catch (const std::runtime_error&) {
      continue;  // adding the node alone will tell why
    }
    const auto is_free = [&](int node) {
      return !is_taken[node] && flow.nodes[node].piece == flow.nodes[start].piece;
    };
    if (!fusion) continue;
    // A member that moves up must not cross one of another fusion that moves down.
    std::vector<int> claimed = fusion->members;
    for (int node = fusion->anchor; node < fusion->members.back(); ++node) claimed.push_back(node);
    if (!std::ranges::all_of(claimed, is_free)) continue;
    for (const int node : claimed) is_taken[node] = true;
    fusions.push_back(std::move(*fusion));
  }
  return fusions;
}

}  // namespace quantjit::llama
