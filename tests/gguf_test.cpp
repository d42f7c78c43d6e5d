#include "support/blocks.hpp"

using namespace test;
using quantjit::Gguf;

namespace {

struct Tensor {
  std::string name;
  std::vector<std::uint64_t> dimensions;  // fastest first
  std::uint32_t type;
  Bytes data;
};

Bytes raw(const std::string& text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

Bytes u32(std::uint32_t value) { return bytes_of(value); }
Bytes u64(std::uint64_t value) { return bytes_of(value); }
Bytes string(const std::string& text) { return u64(text.size()) + raw(text); }
Bytes u16_key(const std::string& key, std::uint16_t value) {
  return string(key) + u32(2) + bytes_of(value);
}

Bytes padded(Bytes bytes, std::size_t alignment) {
  bytes.resize((bytes.size() + alignment - 1) / alignment * alignment);
  return bytes;
}

Bytes gguf_bytes(const std::vector<Tensor>& tensors, std::vector<Bytes> keys = {},
                 std::uint32_t alignment = 32, std::uint32_t version = 3) {
  keys.push_back(string("tokens") + u32(9) + u32(8) + u64(2) + string("a") + string("bc"));
  if (alignment != 32) keys.push_back(string("general.alignment") + u32(4) + u32(alignment));
  Bytes header = raw("GGUF") + u32(version) + u64(tensors.size()) + u64(keys.size());
  for (const Bytes& key : keys) header = header + key;
  Bytes data;
  for (const Tensor& tensor : tensors) {
    header = header + string(tensor.name) + u32(tensor.dimensions.size());
    for (const std::uint64_t size : tensor.dimensions) header = header + u64(size);
    header = header + u32(tensor.type) + u64(data.size());
    data = padded(data + tensor.data, alignment);
  }
  return padded(header, alignment) + data;
}

const Tensor kMatrix = {"w", {32, 2}, 8, q8_block(1) + q8_block(2)};

struct Files {
  std::filesystem::path write(const Bytes& bytes, const std::string& name = "modèle.gguf") const {
    write_file(folder / name, bytes);
    return folder / name;
  }
  std::string error_for(const Bytes& bytes) const {
    return error_of([&] { Gguf(write(bytes)).weights("w"); });
  }
  static Floats product(const AnyWeights& weights) {
    return multiply(contexts().back(), Floats(weights.in(), 127), weights, Activations::f32);
  }

  TemporaryFolder folder;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(gguf, Files)

BOOST_AUTO_TEST_CASE(tensors_are_out_by_in_views_that_outlive_the_file) {
  for (const std::uint32_t version : {2, 3}) {
    for (const std::uint32_t alignment : {1, 8, 24, 32, 4096}) {
      const Tensor bias = {"bias", {3}, 1, repeated(half(kOne), 3)};
      const auto weights =
          Gguf(write(gguf_bytes({bias, kMatrix}, {}, alignment, version))).weights("w");
      BOOST_TEST((weights.out() == 2 && weights.in() == 32));
      BOOST_TEST((product(weights) == Floats{4064, 8128}));
    }
  }
  BOOST_TEST(mentions(error_for(gguf_bytes({{"wq", {32}, 8, q8_block(1)}})), "no tensor 'w'"));
}

BOOST_AUTO_TEST_CASE(an_expert_of_a_3d_tensor_is_a_matrix) {
  const Bytes data = repeated(q8_block(1), 5) + repeated(q8_block(2), 5) + repeated(q8_block(3), 5);
  const auto experts = Gguf(write(gguf_bytes({{"w", {32, 5, 3}, 8, data}}))).weights("w");
  BOOST_TEST((product(experts.expert(2)) == Floats(5, 12192)));
  BOOST_TEST(mentions(error_of([&] { experts.expert(3); }), "no expert 3"));
}

BOOST_AUTO_TEST_CASE(an_unusable_tensor_does_not_block_the_others) {
  const Gguf file(write(
      gguf_bytes({{"odd", {32}, 999, filled(7, 0)}, {"cut", {33}, 8, filled(68, 0)}, kMatrix})));
  BOOST_TEST(mentions(file.tensors()[0].problem, "type 999 is unknown"));
  BOOST_TEST(mentions(file.tensors()[1].problem, "multiple of 32"));
  BOOST_TEST(mentions(error_of([&] { file.weights("odd"); }), "--type 999=FORMAT"));
  BOOST_TEST((product(file.weights("w")) == Floats{4064, 8128}));
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "absent");
  BOOST_TEST(mentions(Gguf(folder / "modèle.gguf").tensors()[0].problem, "cannot read the folder"));
}

BOOST_AUTO_TEST_CASE(a_clashing_id_is_upstreams_only_if_the_size_agrees) {
  const auto with_bytes = [](std::size_t row_bytes) {
    return gguf_bytes(
        {{"w", {128, 32}, 42, filled(32 * row_bytes, 0)}, {"next", {32}, 8, q8_block(1)}});
  };
  BOOST_TEST(Gguf(write(with_bytes(36))).weights("w").format().name() == "q2_0");
  BOOST_TEST(mentions(error_for(with_bytes(34)),
                      "q2_0 (size differs), turbo2 (size fits), turbo4 (size differs)"));
  const auto chosen = [&](const char* name) {
    return Gguf(write(with_bytes(34)), {{42, Format::find(name)}}).weights("w").format().name();
  };
  BOOST_TEST(chosen("turbo2") == "turbo2");
  BOOST_TEST(mentions(error_of([&] { chosen("turbo4"); }), "does not fit"));
  BOOST_TEST(mentions(error_for(gguf_bytes({{"w", {128}, 43, filled(50, 0)}})), "ambiguous"));
  BOOST_TEST(mentions(error_for(gguf_bytes({{"w", {128, 9}, 42, filled(50, 0)}})), "truncated"));
}

BOOST_AUTO_TEST_CASE(a_users_id_holds_until_two_descriptors_claim_it) {
  const std::string mine =
      replaced(Format::find("q8_0").info().descriptor, "gguf_type = 8", "gguf_type = 200");
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "formats");
  const Bytes file = gguf_bytes({{"w", {32}, 200, q8_block(1)}});
  write(raw(replaced(mine, "q8_0", "one")), "formats/one.toml");
  BOOST_TEST(error_for(file) == "no error");
  write(raw(replaced(mine, "q8_0", "two")), "formats/two.toml");
  BOOST_TEST(mentions(error_for(file), "one (size fits), two (size fits)"));
}

BOOST_AUTO_TEST_CASE(any_part_of_a_split_model_opens_all) {
  const std::vector<std::vector<Tensor>> contents = {{}, {kMatrix}, {{"v", {32}, 8, q8_block(3)}}};
  std::array<std::filesystem::path, 3> parts;
  for (std::uint16_t part = 0; part < 3; ++part) {
    parts[part] =
        write(gguf_bytes(contents[part], {u16_key("split.no", part), u16_key("split.count", 3)}),
              "m-0000" + std::to_string(part + 1) + "-of-00003.gguf");
  }
  for (const auto& part : parts) {
    BOOST_TEST(std::ranges::equal(Gguf(part).part_paths(), parts));
    BOOST_TEST(Gguf(part).tensors().size() == 2);
    BOOST_TEST((product(Gguf(part).weights("v")) == Floats{12192}));
  }
  BOOST_TEST(
      mentions(error_for(read_file(parts[1])), "rename it to end in '-00002-of-00003.gguf'"));
  std::filesystem::remove(parts[2]);
  BOOST_TEST(mentions(error_of([&] { Gguf{parts[0]}; }), "m-00003-of-00003.gguf"));
}

BOOST_AUTO_TEST_CASE(a_later_part_may_keep_the_default_alignment) {
  const auto keys = [](int part) {
    return std::vector{u16_key("split.no", part), u16_key("split.count", 2)};
  };
  const auto first = write(gguf_bytes({}, keys(0), 4096), "m-00001-of-00002.gguf");
  write(gguf_bytes({kMatrix}, keys(1)), "m-00002-of-00002.gguf");
  BOOST_TEST((product(Gguf(first).weights("w")) == Floats{4064, 8128}));
}

BOOST_AUTO_TEST_CASE(other_files_are_named_for_what_they_are) {
  BOOST_TEST(mentions(error_for(raw("GGUF") + u32(0x03000000) + filled(64, 0xFF)), "big-endian"));
  BOOST_TEST(mentions(error_for(raw("GGUF") + u32(1) + filled(64, 0)), "version 1"));
  BOOST_TEST(mentions(error_for(raw("version https://git-lfs.github.com/spec/v1\n")), "Git LFS"));
  BOOST_TEST(mentions(error_for(u64(80) + raw(R"({"__metadata__":)")), "safetensors"));
  BOOST_TEST(mentions(error_for(raw("<html></html>")), "not a GGUF"));
  BOOST_TEST(mentions(error_for(raw("GGUF") + u32(3) + u64(1ULL << 60) + u64(0)), "the limit is"));
  BOOST_TEST(mentions(error_for(gguf_bytes({kMatrix, kMatrix})), "two tensors"));
  BOOST_TEST(mentions(error_for(gguf_bytes({kMatrix}, {}, 12)), "its alignment is 12"));
  BOOST_TEST(mentions(error_for(gguf_bytes({{std::string("w\0x", 3), {32}, 8, q8_block(1)}})),
                      "'w?x' holds a null character"));
  BOOST_TEST(
      mentions(error_for(gguf_bytes({{"w", {1ULL << 40, 1ULL << 40}, 8, {}}})), "overflows"));
  BOOST_TEST(mentions(error_of([&] { Gguf{folder / "absent.gguf"}; }), "No such file"));
  BOOST_TEST(mentions(error_of([&] { Gguf{folder / ""}; }), "folder"));
}

BOOST_AUTO_TEST_CASE(a_download_cut_anywhere_is_truncated) {
  const Bytes whole = gguf_bytes({{"first", {32}, 8, q8_block(1)}, kMatrix}, {}, 2);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    BOOST_TEST(mentions(error_for(Bytes(whole.begin(), whole.begin() + size)), "truncated"));
  }
}

BOOST_AUTO_TEST_SUITE_END()
