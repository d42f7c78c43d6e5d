#include "formats/descriptor/descriptor.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <map>

#include "formats/arithmetic.hpp"
#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/slices.hpp"
#include "formats/toml/toml_limits.hpp"
#include "formats/toml/toml_reader.hpp"

namespace qj {
namespace {

constexpr int kVersion = 1;
constexpr int kMaxBlockWeights = 1024;
constexpr int kMaxBlockBytes = 4096;
constexpr int kMaxBytesPerWeight = 32;
constexpr int kMaxHeaderBytes = 64;
constexpr int kMaxFields = 16;
constexpr int kMaxStages = 8;
constexpr int kMaxIntegerBits = 24;  // exact in binary32
constexpr std::size_t kMaxName = 64;

struct Table {
  std::vector<float> values;
  int columns = 1;
};

Table read_table(const TomlValue& source) {
  Table table;
  for (const TomlValue& row : source.items(kMaxTableValues)) {
    const std::vector<TomlValue> items = row.is_list() ? row.items(64) : std::vector{row};
    if (table.values.empty()) table.columns = static_cast<int>(items.size());
    if (std::ssize(items) != table.columns) {
      row.reject("has {} values but the first row has {}; make them equal", items.size(),
                 table.columns);
    }
    for (const TomlValue& item : items) table.values.push_back(item.number());
    if (table.values.size() > kMaxTableValues) source.reject("has over {} values", kMaxTableValues);
  }
  return table;
}

void check_name(const TomlValue& where, const std::string& name, std::string_view punctuation) {
  const bool plain = std::ranges::all_of(name, [&](unsigned char c) {
    return c < 128 &&
           (std::isalnum(c) != 0 || punctuation.find(static_cast<char>(c)) != std::string::npos);
  });
  if (!plain || name.empty() || name.size() > kMaxName) {
    where.reject("a name has 1 to {} ASCII letters, digits or any of {}", kMaxName, punctuation);
  }
}

class DescriptorReader {
 public:
  DescriptorReader(const TomlValue& root, Format& format) : root_(root), format_(format) {}

  void read() {
    const TomlValue version = root_.at("version");
    if (version.integer(1, INT32_MAX) > kVersion) {
      version.reject("this quantjit reads descriptors up to version {}; upgrade it", kVersion);
    }
    root_.allow_keys({"version", "name", "gguf_type", "gguf_fork_types", "block_weights",
                      "block_bytes", "row_header_bytes", "value", "transform", "reserved", "field",
                      "table"});
    read_identity();
    read_sizes();
    read_transform();
    read_fields();
    read_value();
    if (const auto tables = root_.find("table")) {
      for (const std::string& name : tables->keys()) {
        if (!used_tables_.contains(name)) tables->at(name).reject("is never used; remove it");
      }
    }
  }

 private:
  void read_identity() {
    format_.name = root_.at("name").text();
    check_name(root_.at("name"), format_.name, "_-");
    format_.gguf_type = root_.integer_or("gguf_type", -1, 0, UINT32_MAX);
    if (const auto ids = root_.find("gguf_fork_types")) {
      for (const TomlValue& id : ids->items(16)) {
        format_.gguf_fork_types.push_back(id.integer(0, UINT32_MAX));
      }
    }
  }

  void read_sizes() {
    format_.block_weights = root_.at("block_weights").integer(1, kMaxBlockWeights);
    format_.block_bytes =
        root_.at("block_bytes")
            .integer(1, std::min(kMaxBlockBytes, kMaxBytesPerWeight * format_.block_weights));
    format_.header_bytes = root_.integer_or("row_header_bytes", 0, 0, kMaxHeaderBytes);
  }

  // The descriptor's own table, or else a built-in one.
  Table find_table(const TomlValue& reference) {
    if (reference.is_list()) return read_table(reference);
    const std::string name = reference.text();
    if (!used_tables_.contains(name)) used_tables_.emplace(name, read_named_table(reference, name));
    return used_tables_.at(name);
  }

  Table read_named_table(const TomlValue& reference, const std::string& name) const {
    if (const auto tables = root_.find("table"); tables && tables->find(name)) {
      return read_table(tables->at(name));
    }
    const auto shared = std::ranges::find(embedded_tables(), name, &EmbeddedFile::name);
    if (shared == embedded_tables().end()) {
      std::string names;
      for (const EmbeddedFile& file : embedded_tables()) names += fmt::format(", {}", file.name);
      reference.reject("there is no table '{}'; add it under [table], or use one of{}", name,
                       names.substr(1));
    }
    const toml::table file = parse_toml(shared->text, name);
    return read_table(TomlValue(file, "").at("values"));
  }

  void read_transform() {
    const auto stages = root_.find("transform");
    if (!stages) return;
    for (const TomlValue& source : stages->items(kMaxStages)) {
      source.allow_keys({"hadamard", "diagonal"});
      if (source.keys().size() != 1) source.reject("needs either `hadamard` or `diagonal`");
      TransformStage stage;
      stage.hadamard = source.integer_or("hadamard", 0, 2, kMaxBlockWeights);
      if (stage.hadamard == 0) {
        stage.diagonal = find_table(source.at("diagonal")).values;
      } else if (!std::has_single_bit(static_cast<unsigned>(stage.hadamard))) {
        source.at("hadamard").reject("must be a power of two");
      }
      if (stage.size() > kMaxBlockWeights || std::ranges::count(stage.diagonal, 0.0F) != 0) {
        source.reject("a diagonal has at most {} values, none of them zero", kMaxBlockWeights);
      }
      format_.transform.stages.push_back(stage);
    }
    const int group = format_.transform.group();
    for (const TransformStage& stage : format_.transform.stages) {
      if (group % stage.size() != 0) {
        stages->reject("a stage of {} does not divide the largest, of {}", stage.size(), group);
      }
    }
    if (group % format_.block_weights != 0 && format_.block_weights % group != 0) {
      stages->reject("its group of {} must divide block_weights or be a multiple of it", group);
    }
  }

  static Scope read_scope(const TomlValue& source) {
    const auto scope = source.find("scope");
    return scope ? static_cast<Scope>(scope->choice({"block", "group", "row"})) : Scope::block;
  }

  void read_fields() {
    Region block("block", format_.block_bytes);
    Region header("row header", format_.header_bytes);
    const TomlValue fields = root_.at("field");
    if (fields.keys().size() > kMaxFields) fields.reject("has over {} fields", kMaxFields);
    for (const std::string& name : fields.keys()) {
      const TomlValue source = fields.at(name);
      check_name(source, name, "_");
      if (std::isdigit(name[0]) != 0) source.reject("a field's name must not start with a digit");
      if (!source.is_table())
        source.reject("a field is a table with `bits`; any other key goes above [field]");
      source.allow_keys({"bits", "type", "table", "bias", "scope", "i8_step", "compute", "writes"});
      Field& field = format_.fields.emplace_back();
      field.name = name;
      field.scope = read_scope(source);
      const bool is_computed = source.find("compute").has_value();
      (field.scope == Scope::row ? header : block)
          .assign(source.at("bits"), field,
                  is_computed ? Region::Sharing::any_runs : Region::Sharing::whole_cells);
      is_computed ? read_computed_type(source, field) : read_type(source, field);
      check_entries(source, field);
      tabulate(field);
      if (const auto step = source.find("i8_step")) read_i8_step(*step, field);
      if (const auto writes = source.find("writes")) read_writes(*writes, field);
    }
    std::ranges::sort(format_.fields, {}, [](const Field& field) {
      return std::pair(field.scope != Scope::row, field.cells[0][0].first);
    });
    if (const auto reserved = root_.find("reserved")) {
      for (const TomlValue& slice : reserved->items(256)) {
        slice.allow_keys({"byte", "bit", "width", "repeat", "scope"});
        (read_scope(slice) == Scope::row ? header : block).reserve(slice);
      }
    }
    block.require_all_owned(root_.at("block_bytes"));
    if (format_.header_bytes != 0) header.require_all_owned(root_.at("row_header_bytes"));
  }

  void read_computed_type(const TomlValue& source, Field& field) {
    const TomlValue steps = source.at("compute");
    for (const char* key : {"type", "bias"}) {
      if (const auto given = source.find(key))
        given->reject("a computed code is unsigned, or indexes a `table`; remove this key");
    }
    field.computation = read_computation(steps, field.width);
    field.columns = column_count(field.computation);
    const std::uint32_t most = result_bound(field.computation, field.width);
    if (most == 0 || most > UINT8_MAX) {
      steps.reject("its result may reach {}, but must vary within a byte; end it with `and`", most);
    }
    const auto reference = source.find("table");
    if (!reference) return;
    const Table table = find_table(*reference);
    if (table.columns != 1 || table.values.size() != std::bit_ceil(most + 1)) {
      reference->reject("codes of up to {} need a plain list of {} numbers", most,
                        std::bit_ceil(most + 1));
    }
    field.type = FieldType::table;
    field.values = table.values;
  }

  void read_type(const TomlValue& source, Field& field) {
    const auto type = source.find("type");
    if (const auto reference = source.find("table")) {
      if (type) type->reject("a field has a `type` or a `table`; remove one");
      const Table table = find_table(*reference);
      field.type = FieldType::table;
      field.values = table.values;
      field.columns = table.columns;
      if (table.values.size() / table.columns != std::uint64_t{1} << field.width) {
        reference->reject("the table has {} rows, but an index of {} bits needs {}",
                          table.values.size() / table.columns, field.width,
                          std::uint64_t{1} << field.width);
      }
    } else if (type) {
      field.type =
          static_cast<FieldType>(type->choice({"uint", "int", "f16", "bf16", "f32", "e4m3", "e5m2",
                                               "ue4m3", "power-of-two", "base3", "parity"}));
    }
    const auto require_width = [&](int low, int high) {
      if (field.width >= low && field.width <= high) return;
      source.reject("its entries have {} bits, but its type takes {}{}", field.width,
                    low == high ? "" : "at most ", high);
    };
    switch (field.type) {
      case FieldType::uint:
      case FieldType::sint: require_width(1, kMaxIntegerBits); break;
      case FieldType::f16:
      case FieldType::bf16: require_width(16, 16); break;
      case FieldType::f32: require_width(32, 32); break;
      case FieldType::power_of_two: require_width(1, 8); break;
      case FieldType::parity: require_width(1, 7); break;
      case FieldType::table: break;
      default: require_width(8, 8);
    }
    if (field.type == FieldType::base3) field.columns = 5;
    if (field.type == FieldType::parity) field.columns = field.width + 1;
    if (field.type == FieldType::power_of_two) {
      field.bias = source.at("bias").integer(std::max(0, (1 << field.width) - 129), 149);
    } else if (const auto bias = source.find("bias")) {
      bias->reject("is for power-of-two fields; subtract any other bias in `value`");
    }
  }

  static void read_i8_step(const TomlValue& step, Field& field) {
    if (field.type != FieldType::table || field.levels.empty())
      step.reject("is for tables of up to 256 different values; remove it");
    field.i8_step = step.number();
    const auto [low, high] = std::ranges::minmax(field.levels);
    const auto steps = [&](float value) { return std::rint(value / field.i8_step); };
    if (!std::isnormal(field.i8_step) || field.i8_step < 0 ||
        steps(std::max(high, 0.0F)) - steps(std::min(low, 0.0F)) > UINT8_MAX) {
      step.reject("must be positive, and so large that 255 steps span zero and the table");
    }
  }

  static bool can_hold(const Field& field, float number) {
    if (!field.values.empty()) return std::ranges::count(field.values, number) != 0;
    const std::uint32_t code = field.is_float() ? encode_float(field, number)
                                                : std::llrint(number) & low_mask(field.width);
    return field.decode(code, 0) == number;
  }

  static void read_writes(const TomlValue& writes, Field& field) {
    writes.allow_keys({"min", "max"});
    for (auto [key, end] : {std::pair("min", &field.least_written), {"max", &field.most_written}}) {
      const auto given = writes.find(key);
      if (!given) continue;
      *end = given->number();
      if (!can_hold(field, *end))
        given->reject("the field is never {}; give one of its numbers", *end);
    }
    if (field.least_written >= field.most_written) writes.reject("`min` must be below `max`");
  }

  void check_entries(const TomlValue& source, const Field& field) const {
    const auto entries = static_cast<int>(field.entries.size());
    if (field.scope == Scope::row && entries != 1) {
      source.reject("a field in the row header has one entry, not {}", entries);
    }
    if (field.scope == Scope::group && format_.transform.group() <= format_.block_weights) {
      source.at("scope").reject("\"group\" needs a transform that spans several blocks");
    }
    if (format_.block_weights % entries != 0) {
      source.reject(
          "its {} entries do not divide the {} weights of a block; check the counts in "
          "`repeat`",
          entries, format_.block_weights);
    }
    for (const Entry& entry : field.entries) {
      if (entry.column < field.columns) continue;
      source.reject("reads column {}, but has only {}; lower the count of its \"column\" axis",
                    entry.column, field.columns);
    }
  }

  void read_value() {
    const TomlValue source = root_.at("value");
    const std::string text = source.text();
    try {
      format_.value = parse_expression(text, format_.field_names());
    } catch (const Error& error) {
      source.reject("{}", error.what());
    }
    const std::vector<int> used = format_.value.fields(format_.root());
    for (int index = 0; index < std::ssize(format_.fields); ++index) {
      if (std::ranges::find(used, index) != used.end()) continue;
      root_.at("field")
          .at(format_.fields[index].name)
          .reject("is not used in `value`; use it, or move its bits to `reserved`");
    }
  }

  const TomlValue& root_;
  Format& format_;
  std::map<std::string, Table> used_tables_;
};

}  // namespace

FormatPtr parse_descriptor(std::string_view text, const std::string& origin) {
  const toml::table file = parse_toml(text, origin);
  auto format = std::make_shared<Format>();
  format->descriptor = text;
  DescriptorReader(TomlValue(file, ""), *format).read();
  derive_properties(*format);
  return format;
}

}  // namespace qj
