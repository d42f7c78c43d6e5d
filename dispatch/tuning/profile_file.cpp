#include "dispatch/tuning/profile_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "dispatch/tuning/profile_storage.hpp"
#include "formats/toml/toml_reader.hpp"

namespace qj {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMostEntries = 1 << 12;
constexpr std::size_t kHashDigits = 16;
constexpr const char* kAllOrders = "all";
constexpr const char* kHeading = "# A quantjit tuning profile; `jitbench tune` rewrites it.\n";

// Virtual machines give one name to different CPUs, so the name alone would not do.
std::string cpu_identity(const Cpu& cpu) {
  return fmt::format("{}, {}, L1 {} KiB, L2 {} KiB", cpu.name,
                     isa_name(choose_isa(cpu, {}, nullptr).isa), cpu.l1_bytes >> 10,
                     cpu.l2_bytes >> 10);
}

toml::table empty_document() { return toml::table{{"version", kVersion}, {"cpu", toml::table{}}}; }

// Checks all but the entries, which are set aside one by one.
toml::table parse_document(const std::string& text, const std::string& origin) {
  if (text.empty()) return empty_document();
  toml::table document = parse_toml(text, origin);
  const TomlValue root(document, "");
  if (root.at("version").integer(1, INT32_MAX) != kVersion) {
    root.at("version").reject("this quantjit reads version {}; upgrade it or tune again", kVersion);
  }
  root.allow_keys({"version", "cpu"});
  const TomlValue cpus = root.at("cpu");
  for (const std::string& name : cpus.keys()) cpus.at(name).items(kMostEntries);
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
  return *isa;
}

ProfileKey read_key(const TomlValue& entry, const Cpu& cpu) {
  const std::size_t order =
      entry.at("order").choice({kAllOrders, order_name(Order::row_major),
                                order_name(Order::input_major), order_name(Order::panel)});
  return {read_hash(entry.at("content")), read_isa(entry.at("isa"), cpu),
          static_cast<Activations>(entry.at("act").choice(kActivationNames)),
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
    const TomlValue cpus = TomlValue(document, "").at("cpu");
    if (cpus.keys().empty()) return;
    cpus.reject("it was tuned on '{}', but this is '{}'; run `jitbench tune` here",
                fmt::join(cpus.keys(), "' and '"), identity);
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

// An entry that is set aside stays as it is until there are values to take its place.
void merge_entry(toml::array& entries, const Cpu& cpu, const Format& format, const ProfileKey& key,
                 KnobValues values) {
  for (toml::node& node : entries) {
    const TomlValue entry(node, "");
    bool matches = false;
    try {
      matches = read_key(entry, cpu) == key;
      if (matches && values.empty()) return;
      if (matches) values.merge(read_values(entry, key));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // Loading gives the reason.
    }
    if (matches) {
      *node.as_table() = make_entry(format, key, values);
      return;
    }
  }
  entries.push_back(make_entry(format, key, values));
}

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
  toml::table document = empty_document();
  std::string notice;
  try {
    document = parse_document(text, path.string());
  } catch (const Error& error) {
    notice = fmt::format("the profile is set aside as '{}': {}", file.back_up(), error.what());
  }

  std::map<ProfileKey, KnobValues> changes = {{target.own_key(), {}}};
  for (const auto& [knob, value] : values) changes[target.key_for(*knob)][knob] = value;
  toml::table& cpus = *document["cpu"].as_table();
  toml::array& entries = *cpus.emplace<toml::array>(cpu_identity(cpu)).first->second.as_array();
  for (const auto& [key, changed] : changes) merge_entry(entries, cpu, target.format, key, changed);

  std::ostringstream merged;
  merged << kHeading << toml::toml_formatter(document, toml::format_flags::none) << '\n';
  try {
    parse_document(merged.str(), path.string());
  } catch (const Error&) {
    fail(Fault::file, "the profile '{}' is full; remove entries or use another", path.string());
  }
  file.replace(merged.str());
  return notice;
}

}  // namespace qj
