// Finding descriptors, and what their mistakes are told as.
#include <fmt/format.h>

#include <sys/stat.h>

#include <thread>

#include "formats/descriptor/catalog.hpp"
#include "runtime/system/environment.hpp"
#include "support/helpers.hpp"

using namespace test;

namespace {

const std::string kValid = R"toml(version = 1
name = "example"
block_weights = 8
block_bytes = 6
value = "d * (q - 8)"
[field]
d = { type = "f16", bits = [{ byte = 0, width = 16 }] }
q = { bits = [{ byte = 2, width = 4, repeat = [[8, 4]] }] }
)toml";

std::string error_for(const std::string& text) {
  return error_of([&] { Format::parse(text); });
}

std::string named(const std::string& name) { return replaced(kValid, "example", name); }

std::string error_finding(const std::string& name) {
  return error_of([&] { Format::find(name); });
}

}  // namespace

BOOST_AUTO_TEST_SUITE(descriptor)

BOOST_AUTO_TEST_CASE(a_computed_code_is_checked) {
  const auto computing = [](const std::string& keys) {
    return error_for(replaced(kValid, "q = { ", "q = { " + keys + ", "));
  };
  BOOST_TEST(computing("compute = [{ multiply = 17 }]") == "no error");
  for (const auto& [keys, cause] : std::vector<std::pair<const char*, const char*>>{
           {"compute = [{ multiply = 18 }]", "may reach 270"},
           {"compute = [{ and = 0 }]", "must vary"},
           {"compute = [{ add = 1, and = 3 }]", "exactly one operation"},
           {"compute = [{ add = [1, 2] }, { and = [1, 2, 3] }]", "an earlier step lists 2"},
           {"compute = [{ add = 0xFFFFFFFF }, { distance = 1 }]", "below 2^31"},
           {"compute = [{ shift_right = 32 }]", "from 0 to 31"},
           {"compute = [{ and = 3 }], table = [1, 2]", "list of 4 numbers"},
           {"compute = [{ and = 3 }], type = \"int\"", "is unsigned"}}) {
    BOOST_TEST(mentions(computing(keys), cause), computing(keys));
  }
  const std::string backwards = replaced(kValid, "[[8, 4]]", R"([[2, "-column"], [4, 4]])");
  BOOST_TEST(mentions(error_for(backwards), "raise first_column"));
}

BOOST_AUTO_TEST_CASE(an_error_gives_the_line_the_key_and_the_fix) {
  BOOST_TEST(error_for(kValid) == "no error");
  const std::vector<std::array<const char*, 3>> mistakes = {
      {"version = 1", "version = 2",
       ":1: version: this quantjit reads descriptors up to version 1"},
      {"version = 1", "", "the key 'version' is missing"},
      {"\"example\"", "\"a b\"", ":2: name: a name has"},
      {"block_weights", "block_size", ":3: block_size: unknown key; the keys here are"},
      {"= 8\n", "= \"8\"\n",
       ":3: block_weights: must be an integer from 1 to 1024, without quotes"},
      {"= 8\n", "= 12\n", ":8: field.q: its 8 entries do not divide the 12 weights"},
      {"= 6\n", "= 7\n",
       ":4: block_bytes: 8 bits of the block from bit 0 of byte 6 belong to no field"},
      {"= 6\n", "= 5\n",
       ":8: field.q.bits[0]: entry 6 reaches byte 5, outside the block of 5 bytes"},
      {"(q - 8)", "(z - 8)", ":5: value: at character 6: 'z' is not a field"},
      {"(q - 8)", "(q - 8", ":5: value: at character 11: expected"},
      {"(q - 8)", "q / 8", ":5: value: at character 7: expected +, - or *"},
      {"q - 8", "q \u2212 8", ":5: value: at character 8: it is not ASCII"},
      {"d * ", "", ":7: field.d: is not used in `value`"},
      {"\"f16\"", "\"half\"", ":7: field.d.type: 'half' is unknown; use uint, int, f16"},
      {"\"f16\"", "\"f32\"", ":7: field.d: its entries have 16 bits, but its type takes 32"},
      {"d = { ", "d = { scope = \"group\", ", ":7: field.d.scope: \"group\" needs a transform"},
      {"byte = 2", "byte = 1", ":8: field.q.bits: bit 0 of byte 1 already belongs to d[0]"},
      {"byte = 2", "first_entry = 1, byte = 2", ":8: field.q.bits: entry 0 has no bits"},
      {"[[8, 4]]", "[8, 4]", ":8: field.q.bits[0].repeat[0]: must be a pair"},
      {"[[8, 4]]", "[[4096, 0], [4096, 0]]", "gives over 4096 entries"},
      {"[[8, 4]]", "[[8, \"column\"]]", ":8: field.q: reads column 1, but has only 1"},
      {"q = { ", "q = { table = [1, 2], ",
       ":8: field.q.table: the table has 2 rows, but an index of 4 bits needs 16"},
      {"q = { ", "q = { table = \"levels\", ", ":8: field.q.table: there is no table 'levels'"},
      {"q = { ", "q = { i8_step = 1, ", ":8: field.q.i8_step: is for tables"},
      {"q = { ", "q = { bias = 8, ", ":8: field.q.bias: is for power-of-two fields"},
      {"[field]", "transform = [{ hadamard = 6 }]\n[field]",
       ":6: transform[0].hadamard: must be a power of two"},
      {"[field]", "[table]\nspare = [1]\n[field]", ":7: table.spare: is never used"},
      {"[field]", "[field]\nreserved = []", ":7: field.reserved: a field is a table with `bits`"},
      {"[field]", "[field", ":6: not valid TOML"},
      {"[field]", "[!field]", ":6: not valid TOML"},
      {"[field]", "é = 1\n[field]", ":6: not valid TOML"},
  };
  for (const auto& [from, to, message] : mistakes)
    BOOST_TEST(mentions(error_for(replaced(kValid, from, to)), message));
}

BOOST_AUTO_TEST_CASE(formats_are_equal_by_meaning) {
  BOOST_TEST((Format::parse(kValid) == Format::parse(replaced(kValid, "example", "other"))));
  BOOST_TEST((Format::parse(kValid) != Format::parse(replaced(kValid, "q - 8", "q - 7"))));
}

BOOST_AUTO_TEST_CASE(dots_and_brackets_in_comments_and_strings_are_no_nesting) {
  const std::string noise = std::string(40, '.') + std::string(40, '[');
  BOOST_TEST(error_for("# it's \"" + noise + "\n" + kValid) == "no error");
  for (const std::string quotes : {"\"", "'", "\"\"\"", "'''"}) {
    const std::string name = fmt::format("{0}{1}{0}", quotes, noise);
    BOOST_TEST(mentions(error_for(replaced(kValid, "\"example\"", name)), "a name has"));
  }
}

BOOST_AUTO_TEST_CASE(a_file_from_windows_loads_and_names_itself_in_errors) {
  const TemporaryFolder folder;
  std::string text = "\xEF\xBB\xBF";
  for (const char symbol : kValid) text += symbol == '\n' ? "\r\n" : std::string(1, symbol);
  write_text(folder / "größe.toml", text);
  BOOST_TEST(Format::load(folder / "größe.toml").info().block_bytes == 6);
  write_text(folder / "bad.toml", replaced(text, "= 6", "= 0"));
  BOOST_TEST(
      mentions(error_of([&] { Format::load(folder / "bad.toml"); }), "bad.toml:4: block_bytes"));
  BOOST_TEST(mentions(error_of([&] { Format::load(folder / "absent.toml"); }), "No such file"));
  BOOST_TEST(mentions(error_of([&] { Format::load(folder / ""); }), "directory"));
}

BOOST_AUTO_TEST_CASE(names_are_found_in_any_case_and_on_the_path) {
  BOOST_TEST(Format::find("Q4_K").name() == "q4_k");
  BOOST_TEST(mentions(error_of([] { Format::find("example"); }), "QUANTJIT_FORMAT_PATH"));
  const TemporaryFolder folder;
  write_text(folder / "a/one.toml", kValid);
  write_text(folder / "b/notes.txt", "not a descriptor");
  const ScopedVariable path(
      "QUANTJIT_FORMAT_PATH",
      (folder / "b").string() + std::string(2, qj::kListSeparator) + (folder / "a").string());
  BOOST_TEST(Format::find("EXAMPLE").info().block_weights == 8);
  BOOST_TEST(Format::names().back() == "example");
  write_text(folder / "b/two.toml", kValid);
  BOOST_TEST(mentions(error_of([] { Format::find("example"); }), "rename one"));
}

BOOST_AUTO_TEST_CASE(a_descriptor_on_the_path_is_parsed_once) {
  const TemporaryFolder folder;
  write_text(folder / "one.toml", kValid);
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "");
  const qj::FormatPtr first = qj::find_format("example");
  write_text(folder / "two.toml", named("two"));
  BOOST_TEST(Format::names().back() == "two");
  BOOST_TEST(qj::find_format("example") == first);
}

BOOST_AUTO_TEST_CASE(changes_on_the_path_are_noticed) {
  for (const int others : {0, 40}) {
    const TemporaryFolder folder;
    write_text(folder / "one.toml", kValid);
    for (int i = 0; i < others; ++i)
      write_text(folder / fmt::format("f{}.toml", i), named(fmt::format("f{}", i)));
    const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "");
    // Edits that keep the size, both in quick succession and to files that have been left alone.
    for (const int pause : {0, 0, 0, 30}) {
      const auto change = [&](const char* file, const std::string& text) {
        std::this_thread::sleep_for(std::chrono::milliseconds(pause));
        Format::names();
        text.empty() ? void(std::filesystem::remove(folder / file))
                     : write_text(folder / file, text);
      };
      const std::string edited = replaced(kValid, "q - 8", "q - 7");
      change("one.toml", edited);
      BOOST_TEST(Format::find("example").info().descriptor == edited);
      change("one.toml", named("renamed"));
      BOOST_TEST(error_finding("renamed") == "no error");
      BOOST_TEST(mentions(error_finding("example"), "there is no format"));
      change("new.toml", named("q4_0"));
      BOOST_TEST(Format::find("q4_0").info().block_weights == 8);
      change("new.toml", "");
      BOOST_TEST(Format::find("q4_0").info().block_weights == 32);
      change("one.toml", kValid);
      BOOST_TEST(Format::find("example").info().descriptor == kValid);
    }
    write_text(folder / "one.toml", named("q4_0"));
    if (others != 0) std::this_thread::sleep_for(std::chrono::milliseconds(110));
    BOOST_TEST(Format::find("q4_0").info().block_weights == 8);
  }
}

BOOST_AUTO_TEST_CASE(a_bad_entry_on_the_path_blocks_only_the_names_that_it_may_have,
                     *boost::unit_test::precondition(makes_links)) {
  const TemporaryFolder folder;
  write_text(folder / "good.toml", kValid);
  write_text(folder / "invalid.toml", replaced(named("q4_0"), "= 6", "= 0"));
  write_text(folder / "unparsed.toml", named("q4_1") + "[");
  std::filesystem::create_symlink("gone", folder / "q5_0.toml");
  std::filesystem::create_symlink("good.toml", folder / "link.toml");
  std::filesystem::create_directory(folder / "folder.toml");
#ifdef __linux__
  BOOST_REQUIRE(mkfifo((folder / "pipe.toml").c_str(), 0600) == 0);
#endif
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "");
  for (const char* name : {"example", "q8_0", "f16"}) BOOST_TEST(error_finding(name) == "no error");
  BOOST_TEST(mentions(error_finding("q4_0"), "invalid.toml:4: block_bytes"));
  BOOST_TEST(mentions(error_finding("q4_1"), "unparsed.toml:9: not valid TOML"));
  BOOST_TEST(mentions(error_finding("q5_0"), "a link that leads to no file"));
  BOOST_TEST(mentions(error_finding("absent"), "folder.toml': it is no regular file"));
  BOOST_TEST(mentions(error_of([] { Format::names(); }), "take it off QUANTJIT_FORMAT_PATH"));
}

BOOST_AUTO_TEST_CASE(a_table_over_the_size_limit_is_told_the_limits) {
  std::string text = kValid + "[table]\nlarge = [";
  while (text.size() <= 1 << 20) text += "0.12345678901234567, ";
  BOOST_TEST(mentions(error_for(text + "]"), "1048576 bytes, and a table at most 65536 values"));
  BOOST_TEST(!mentions(error_for(text + "]"), "path"));
}

BOOST_AUTO_TEST_SUITE_END()
