#include "dispatch/tuning/profile_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "dispatch/tuning/profile_storage.hpp"
#include "dispatch/tuning/toml_edits.hpp"

namespace qj {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostEntries = 1 << 12;
constexpr std::size_t kHashDigits = 16;
constexpr const char* kAllOrders = "all";
constexpr const char* kHeading = "# A quantjit tuning profile; `jitbench tune` adds to it.\n";

// Virtual machines give one name to different CPUs, so the name alone would not do.
std::string cpu_identity(const Cpu& cpu) {
  return fmt::format("{}, {}, L1 {} KiB, L2 {} KiB", cpu.name,
                     isa_name(vector_isa(choose_isa(cpu, {}, nullptr).isa)), cpu.l1_bytes >> 10,
                     cpu.l2_bytes >> 10);
}

// Checks all but the entries, which are set aside one by one.
toml::table parse_document(const std::string& text, const std::string& origin) {
  toml::table document = parse_toml(text, origin);
  if (document.empty()) return document;
  const TomlValue root(document, "");
  if (root.at("version").integer(1, INT32_MAX) != kVersion) {
    root.at("version").reject("this quantjit reads version {}; upgrade it or tune again", kVersion);
  }
  root.allow_keys({"version", "cpu"});
  if (const auto cpus = root.find("cpu")) {
    for (const std::string& name : cpus->keys()) cpus->at(name).items(kMostEntries);
  }
  return document;
}

std::uint64_t read_hash(const TomlValue& source) {
  const std::string text = source.text();
  std::uint64_t hash = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), hash, 16).ptr;
  if (text.size() != kHashDigits || end != text.data() + kHashDigits) {
    source.reject("must be {} hexadecimal digits", kHashDigits);
  }
  return hash;
}

Isa read_isa(const TomlValue& source, const Cpu& cpu) {
  const auto* isa = std::ranges::find(kIsas, source.text(), isa_name);
  if (isa == kIsas.end() || !cpu.runs(*isa)) {
    source.reject("this CPU cannot run '{}'; tune again here", source.text());
  }
  return vector_isa(*isa);
}

ProfileKey read_key(const TomlValue& entry, const Cpu& cpu) {
  const std::size_t order =
      entry.at("order").choice({kAllOrders, order_name(Order::row_major),
                                order_name(Order::input_major), order_name(Order::panel)});
  return {read_hash(entry.at("content")), read_isa(entry.at("isa"), cpu),
          static_cast<Activations>(
              entry.at("act").choice(std::span(kActivationNames).first(kKernelModes))),
          order == 0 ? std::nullopt : std::optional(static_cast<Order>(order))};
}

KnobValues read_values(const TomlValue& entry, const ProfileKey& key) {
  entry.allow_keys({"format", "content", "isa", "act", "order", "knobs"});
  const TomlValue table = entry.at("knobs");
  KnobValues values;
  for (const std::string& name : table.keys()) {
    const TomlValue value = table.at(name);
    const Knob* knob = find_knob(name);
    if (knob == nullptr) value.reject("this quantjit has no such knob; remove it or tune again");
    if (knob->has(Knob::kEveryOrder) == key.order.has_value()) {
      value.reject("belongs in an entry whose order is {}'{}'", key.order ? "" : "not ",
                   kAllOrders);
    }
    values[knob] = static_cast<int>(value.integer(knob->least, knob->most));
  }
  return values;
}

void set_aside(Profile& profile, const char* what, const Error& reason) {
  profile.problems.push_back(fmt::format("{} is set aside: {}", what, reason.what()));
}

void read_entries(const toml::table& document, const Cpu& cpu, Profile& profile) {
  const std::string identity = cpu_identity(cpu);
  const toml::array* entries = document["cpu"][identity].as_array();
  if (entries == nullptr) {
    const auto cpus = TomlValue(document, "").find("cpu");
    if (!cpus || cpus->keys().empty()) return;
    cpus->reject("it was tuned on '{}', but this is '{}'; run `jitbench tune` here",
                 fmt::join(cpus->keys(), "' and '"), identity);
  }
  for (const toml::node& node : *entries) {
    try {
      const TomlValue entry(node, "");
      const ProfileKey key = read_key(entry, cpu);
      if (!profile.entries.emplace(key, read_values(entry, key)).second) {
        entry.reject("an earlier entry has the same content, isa, act and order; remove one");
      }
    } catch (const Error& error) {
      set_aside(profile, "a profile entry", error);
    }
  }
}

toml::table make_entry(const Format& format, const ProfileKey& key, const KnobValues& values) {
  toml::table table;
  table.is_inline(true);
  for (const auto& [knob, value] : values) table.insert(knob->name, value);
  return toml::table{{"format", format.name},
                     {"content", fmt::format("{:0{}x}", key.content_hash, kHashDigits)},
                     {"isa", isa_name(key.isa)},
                     {"act", mode_name(key.mode)},
                     {"order", key.order ? order_name(*key.order) : kAllOrders},
                     {"knobs", std::move(table)}};
}

bool is_readable(const auto& read) {
  try {
    read();
    return true;
  } catch (const Error&) {
    return false;  // loading gives the reason
  }
}

// A profile's text and what it means, which change together.
class Draft {
 public:
  // Throws if the text is no profile.
  Draft(std::string text, std::string origin, const Cpu& cpu)
      : text_(std::move(text)),
        origin_(std::move(origin)),
        cpu_(&cpu),
        document_(parse_document(text_, origin_)) {
    if (!document_.empty()) return;
    document_.insert("version", kVersion);
    adopt(text_.empty() ? kHeading + toml_text(document_) : with_appended(text_, document_));
  }

  // An entry that is set aside stays as it is until there are values to take its place.
  void merge(const Format& format, const ProfileKey& key, const KnobValues& values) {
    if (values.empty() && find(key) != nullptr) return;
    while (const toml::table* entry = find(key)) {
      if (is_readable([&] { read_values(TomlValue(*entry, ""), key); })) break;
      retire(*entry);
    }
    if (find(key) == nullptr) return append(make_entry(format, key, values));
    for (const auto& [knob, value] : values) {
      toml::table& knobs = *find(key)->get_as<toml::table>("knobs");
      std::string edited = with_integer(text_, knobs, knob->name, value);
      knobs.insert_or_assign(knob->name, value);
      adopt(std::move(edited));
    }
  }

  const std::string& text() const { return text_; }
  // Whether the text had to be written anew, without its comments.
  bool is_rewritten() const { return is_rewritten_; }

 private:
  toml::table* find(const ProfileKey& key) {
    toml::array* entries = document_["cpu"][cpu_identity(*cpu_)].as_array();
    if (entries == nullptr) return nullptr;
    for (toml::node& node : *entries) {
      std::optional<ProfileKey> own;
      if (is_readable([&] { own = read_key(TomlValue(node, ""), *cpu_); }) && own == key)
        return node.as_table();
    }
    return nullptr;
  }

  void retire(const toml::table& entry) {
    std::string edited = with_commented_out(text_, entry);
    toml::table& cpus = *document_["cpu"].as_table();
    toml::array& entries = *cpus[cpu_identity(*cpu_)].as_array();
    entries.erase(std::find_if(entries.cbegin(), entries.cend(),
                               [&](const toml::node& node) { return &node == &entry; }));
    if (entries.empty()) cpus.erase(cpu_identity(*cpu_));
    if (cpus.empty()) document_.erase("cpu");
    adopt(std::move(edited));
  }

  void append(const toml::table& entry) {
    // Nothing can be added to `cpu = {}`.
    if (const toml::table* cpus = document_["cpu"].as_table(); cpus != nullptr && cpus->empty()) {
      std::string edited = with_commented_out(text_, *cpus);
      document_.erase("cpu");
      adopt(std::move(edited));
    }
    toml::table addition;
    for (toml::table* document : {&addition, &document_}) {
      toml::table& cpus = *document->emplace<toml::table>("cpu").first->second.as_table();
      cpus.emplace<toml::array>(cpu_identity(*cpu_)).first->second.as_array()->push_back(entry);
    }
    adopt(with_appended(text_, addition));
  }

  // Takes `edited` if it means what the document now does.
  void adopt(std::string edited) {
    toml::table parsed;
    const auto parse = [&] { parsed = parse_document(edited, origin_); };
    if (!is_readable(parse) || parsed != document_) {
      is_rewritten_ = true;
      edited = kHeading + toml_text(document_);
      if (!is_readable(parse))
        fail(Fault::file, "the profile '{}' is full; remove entries or use another", origin_);
    }
    text_ = std::move(edited);
    document_ = std::move(parsed);
  }

  std::string text_;
  std::string origin_;
  const Cpu* cpu_;
  toml::table document_;
  bool is_rewritten_ = false;
};

}  // namespace

Profile load_profile(const std::filesystem::path& path, const Cpu& cpu) {
  Profile profile;
  try {
    read_entries(parse_document(read_profile_text(path), path.string()), cpu, profile);
  } catch (const Error& error) {
    set_aside(profile, "the profile", error);
  }
  return profile;
}

std::string record_in_profile(const std::filesystem::path& path, const Cpu& cpu,
                              const TuningTarget& target, const KnobValues& values) {
  const LockedProfile file(path);
  const std::string text = file.read();
  Draft draft("", path.string(), cpu);
  std::string notice;
  try {
    draft = Draft(text, path.string(), cpu);
  } catch (const Error& error) {
    notice =
        fmt::format("the profile is set aside as '{}': {}", file.back_up("damaged"), error.what());
  }

  std::map<ProfileKey, KnobValues> changes = {{target.own_key(), {}}};
  for (const auto& [knob, value] : values) changes[target.key_for(*knob)][knob] = value;
  for (const auto& [key, changed] : changes) draft.merge(target.format, key, changed);
  if (draft.is_rewritten()) {
    notice = fmt::format(
        "the profile is written anew, since its layout has no room for the change; your text is "
        "kept as '{}'",
        file.back_up("original"));
  }
  file.replace(draft.text());
  return notice;
}

}  // namespace qj
