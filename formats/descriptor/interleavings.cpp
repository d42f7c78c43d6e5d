#include "formats/descriptor/interleavings.hpp"

#include "formats/descriptor/catalog.hpp"
#include "formats/descriptor/descriptor.hpp"
#include "formats/descriptor/embedded.hpp"
#include "formats/descriptor/slices.hpp"

namespace qj {
namespace {

// A form that has no plain counterpart in any file brings a descriptor for its rows.
FormatPtr read_plain_format(const TomlValue& root, const std::string& name) {
  if (const auto text = root.find("descriptor")) return parse_descriptor(text->text(), name);
  return builtin_named(root.at("format").text());
}

Interleaving read_interleaving(const EmbeddedFile& file) {
  const std::string name(file.name);
  const toml::table table = parse_toml(file.text, name);
  const TomlValue root(table, "");
  root.allow_keys({"gguf_type", "format", "descriptor", "rows", "field"});
  const FormatPtr format = read_plain_format(root, name);
  const auto rows = static_cast<int>(root.at("rows").integer(2, kPanelRows));
  Interleaving interleaving(name, format, rows);
  Region block("block", rows * format->block_bytes);
  Region header("row header", rows * format->header_bytes);
  for (const Field& field : format->fields) {
    const TomlValue source = root.at("field").at(field.name);
    source.allow_keys({"bits", "compute"});
    Field woven{.name = field.name};
    (field.scope == Scope::row ? header : block).assign(source.at("bits"), woven);
    if (woven.width != field.width || woven.entries.size() != rows * field.cells.size())
      source.reject("needs {} entries of {} bits", rows * field.cells.size(), field.width);
    if (const auto steps = source.find("compute"))
      woven.computation = read_computation(*steps, woven.width);
    interleaving.add(field, woven);
  }
  for (const Region* region : {&block, &header}) region->require_all_owned(root.at("rows"));
  return interleaving;
}

}  // namespace

std::shared_ptr<const Interleaving> interleaving_with_gguf_type(std::int64_t id) {
  const EmbeddedFile* file = file_with_gguf_type(embedded_interleaved(), id);
  return file != nullptr ? std::make_shared<Interleaving>(read_interleaving(*file)) : nullptr;
}

}  // namespace qj
