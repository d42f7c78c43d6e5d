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

Tensor floats(const std::string& name, const Floats& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {name, {values.size()}, 0, {bytes.begin(), bytes.end()}};
}

Tensor matrix_named(const std::string& name) {
  return {name, kMatrix.dimensions, kMatrix.type, kMatrix.data};
}

Bytes names_key(const std::string& key, const std::string& name) {
  return string(key) + u32(9) + u32(8) + u64(1) + string(name);
}

std::string q8_0_as(const std::string& name, int id) {
  const std::string text = Format::find("q8_0").info().descriptor;
  return replaced(replaced(text, "gguf_type = 8", "gguf_type = " + std::to_string(id)), "q8_0",
                  name);
}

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

BOOST_AUTO_TEST_CASE(metadata_is_read_by_key_and_item) {
  const Gguf file(
      write(gguf_bytes({kMatrix}, {u16_key("layers", 60000), string("shift") + u32(5) + u32(-7),
                                   string("epsilon") + u32(6) + bytes_of(0.25F)})));
  BOOST_TEST(file.value("layers").integer == 60000);
  BOOST_TEST(file.value("shift").number == -7);
  BOOST_TEST(file.value("epsilon").number == 0.25);
  const qj_value token = file.value("tokens", 1);
  BOOST_TEST(std::string(token.text, token.text_size) == "bc");
  const qj_key_info tokens = file.keys().back();
  BOOST_TEST((tokens.type == QJ_VALUE_STRING && tokens.is_list == 1 && tokens.count == 2));
  BOOST_TEST(mentions(error_of([&] { file.value("tokens", 2); }), "below 2"));
  BOOST_TEST(mentions(error_of([&] { file.value("absent"); }), "no metadata key 'absent'"));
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

BOOST_AUTO_TEST_CASE(id_43_is_fp8_only_if_the_size_agrees) {
  const auto with_bytes = [](std::size_t row_bytes) {
    return gguf_bytes({{"w", {128, 16}, 43, filled(16 * row_bytes, 0x38)}, matrix_named("next")});
  };
  BOOST_TEST((product(Gguf(write(with_bytes(128))).weights("w")) == Floats(16, 128 * 127)));
  BOOST_TEST(mentions(error_for(with_bytes(50)),
                      "f8_e4m3 (size differs), turbo2 (size differs), turbo3 (size fits)"));
  const Gguf chosen(write(with_bytes(50)), {{43, Format::find("turbo3")}});
  BOOST_TEST(chosen.weights("w").format().name() == "turbo3");

  const std::string turbo3 = Format::find("turbo3").info().descriptor;
  write(raw(q8_0_as("mine", 43)), "formats/mine.toml");
  write(raw("gguf_type = 43\n" + replaced(turbo3, "\"turbo3\"", "\"copy\"")), "formats/copy.toml");
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "formats");
  for (const auto& [row_bytes, name] : {std::pair(136, "mine"), {50, "copy"}, {128, "f8_e4m3"}}) {
    BOOST_TEST(Gguf(write(with_bytes(row_bytes), name)).weights("w").format().name() == name);
  }
}

BOOST_AUTO_TEST_CASE(an_odd_shape_or_name_concerns_only_its_tensor) {
  const std::string long_name(300, 'n');
  const Gguf file(write(gguf_bytes({{"video", {2, 2, 1, 3, 4}, 0, repeated(bytes_of(1.0F), 48)},
                                    {"deep", std::vector<std::uint64_t>(17, 1), 0, filled(4, 0)},
                                    {"vast", {1, 1, 1ULL << 40, 1ULL << 40}, 0, filled(4, 0)},
                                    matrix_named(long_name + "1"),
                                    matrix_named(long_name + "2"),
                                    kMatrix})));
  BOOST_TEST((product(file.weights("w")) == Floats{4064, 8128}));
  BOOST_TEST((product(file.weights("video").expert(11)) == Floats{254, 254}));
  BOOST_TEST(mentions(file.tensors()[1].problem, "17 dimensions, and the limit is 16"));
  BOOST_TEST(mentions(file.tensors()[2].problem, "overflows"));
  BOOST_TEST(mentions(file.tensors()[4].problem, "301 bytes, and the limit is 256"));
}

BOOST_AUTO_TEST_CASE(a_file_past_a_limit_is_not_called_damaged) {
  const Bytes start = raw("GGUF") + u32(3);
  const Bytes list = start + u64(0) + u64(1) + string("k") + u32(9);
  for (const Bytes& file : {start + u64(40000) + u64(0), start + u64(0) + u64(70000),
                            list + u32(8) + u64(1 << 24), list + repeated(u32(9) + u64(1), 9)}) {
    BOOST_TEST(mentions(error_for(file), "is past a limit"));
    BOOST_TEST(!mentions(error_for(file), "damaged"));
  }
}

BOOST_AUTO_TEST_CASE(a_known_type_is_named_with_what_to_do) {
  const auto of_type = [](int id) {
    return gguf_bytes({{"w", {32, 8}, std::uint32_t(id), filled(144, 0)}});
  };
  BOOST_TEST(mentions(error_for(of_type(26)), "type 26 is I32, which holds plain numbers"));
  BOOST_TEST(mentions(error_for(of_type(398)), "Q8_KV_R8, in which ik_llama.cpp interleaves"));
  for (int id = 0; id <= 40; ++id) BOOST_TEST(!mentions(error_for(of_type(id)), "unknown"), id);
  for (const auto& [id, name, plain] :
       {std::tuple(31, "Q4_0_4_4", "q4_0"), {37, "IQ4_NL_4_8", "iq4_nl"}}) {
    BOOST_TEST(mentions(error_for(of_type(id)), name));
    BOOST_TEST(mentions(error_for(of_type(id)), "plain file"));
    const Gguf chosen(write(of_type(id)), {{id, Format::find(plain)}});
    BOOST_TEST(mentions(error_of([&] { chosen.weights("w"); }), "would scramble it"));
  }
  // A fork may have given the id to something else.
  BOOST_TEST(Gguf(write(of_type(31)), {{31, Format::find("iq4_nl")}}).weights("w").in() == 32);
}

BOOST_AUTO_TEST_CASE(a_bad_entry_on_the_path_blocks_only_what_it_may_mean,
                     *boost::unit_test::precondition(makes_links)) {
  const auto model = write(gguf_bytes({{"odd", {32}, 999, filled(7, 0)},
                                       {"mine", {32}, 200, q8_block(1)},
                                       {"disputed", {32}, 201, q8_block(1)},
                                       kMatrix}));
  write(raw(q8_0_as("one", 200)), "formats/one.toml");
  write(raw(q8_0_as("two", 201)), "formats/two.toml");
  write(raw(q8_0_as("three", 201) + "["), "formats/three.toml");
  std::filesystem::create_symlink("gone", folder / "formats/old.toml");
  const ScopedVariable path("QUANTJIT_FORMAT_PATH", folder / "formats");
  const Gguf file(model);
  BOOST_TEST((product(file.weights("w")) == Floats{4064, 8128}));
  BOOST_TEST(file.weights("mine").format().name() == "one");
  BOOST_TEST(mentions(file.tensors()[0].problem, "old.toml': it is a link that leads to no file"));
  BOOST_TEST(mentions(file.tensors()[2].problem, "three.toml"));
}

BOOST_AUTO_TEST_CASE(a_weight_with_a_factor_is_given_only_as_stored) {
  const Gguf file(write(gguf_bytes({floats("a.scale", {0.5F}),
                                    matrix_named("a.weight"),
                                    {"e.weight", {32, 1, 2}, 8, kMatrix.data},
                                    floats("e.scale", {2, 3}),
                                    matrix_named("router.weight"),
                                    floats("router.scale", Floats(32, 2)),
                                    matrix_named("b.weight"),
                                    floats("b.input_scale", {0.5F})})));
  BOOST_TEST(file.tensors()[1].format == nullptr);
  BOOST_TEST(mentions(error_of([&] { file.weights("a.weight"); }),
                      "the factor in tensor 'a.scale'. Ask for 'a.weight:stored'"));
  BOOST_TEST(mentions(error_of([&] { file.weights("e.weight"); }), "each expert's results"));
  BOOST_TEST((file.weights("a.scale").dequantize() == Floats{0.5F}));
  for (const char* name : {"a.weight:stored", "router.weight", "b.weight", "b.weight:stored"})
    BOOST_TEST((product(file.weights(name)) == Floats{4064, 8128}));
  BOOST_TEST(mentions(error_of([&] { file.weights("c:stored"); }), "no tensor 'c:stored'"));
}

BOOST_AUTO_TEST_CASE(factors_and_rotations_reach_across_parts) {
  write(gguf_bytes({floats("a.scale", {2})},
                   {u16_key("split.no", 0), u16_key("split.count", 2),
                    u16_key("prism.hadamard.block_size", 32),
                    names_key("prism.hadamard.weight_names", "b.weight"),
                    names_key("prism.hadamard.inverse_weight_names", "c.weight")}),
        "m-00001-of-00002.gguf");
  const Gguf file(write(gguf_bytes({matrix_named("a.weight"), matrix_named("b.weight"),
                                    matrix_named("c.weight"), kMatrix},
                                   {u16_key("split.no", 1), u16_key("split.count", 2)}),
                        "m-00002-of-00002.gguf"));
  BOOST_TEST(mentions(error_of([&] { file.weights("a.weight"); }), "'a.scale'"));
  for (const std::string name : {"b.weight", "c.weight"}) {
    BOOST_TEST(mentions(error_of([&] { file.weights(name); }), "transform of every 32 values"));
    BOOST_TEST((product(file.weights(name + ":stored")) == Floats{4064, 8128}));
  }
  BOOST_TEST((product(file.weights("w")) == Floats{4064, 8128}));
  BOOST_TEST(mentions(error_for(gguf_bytes({kMatrix}, {u16_key("prism.hadamard.version", 9)})),
                      "prism.hadamard"));
}

BOOST_AUTO_TEST_SUITE_END()
