#include "io/npy.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <string_view>

#include "formats/half.hpp"
#include "io/input_file.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxDimensions = 64;  // NumPy's own limit

struct Header {
  std::size_t item_size = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Dimensions shape;
};

std::uint64_t load_unsigned(std::string_view bytes, bool big_endian = false) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

float load_float(std::string_view bytes, bool big_endian) {
  const std::uint64_t bits = load_unsigned(bytes, big_endian);
  if (bytes.size() == 2) return qj::half_to_float(bits);
  if (bytes.size() == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return static_cast<float>(std::bit_cast<double>(bits));
}

// Removes the first `size` bytes of the header from `rest`.
std::string_view take(std::string_view& rest, std::uint64_t size) {
  if (size > rest.size()) fail("it ends inside its header; the file is truncated");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dict. Returns it from the value of `key` onwards.
std::string_view value_of(std::string_view key, std::string_view dict) {
  const std::size_t at = dict.find(key);
  if (at == std::string_view::npos) fail("its header has no '{}'; the file is damaged", key);
  return skip(dict.substr(at + key.size()), "'\": ");
}

Dimensions parse_shape(std::string_view tuple) {
  constexpr std::string_view kSeparators = ", L";  // Python 2 wrote long integers as 3L
  if (!tuple.starts_with('(')) fail("its shape is not a tuple; the file is damaged");
  Dimensions shape;
  tuple = skip(tuple.substr(1), kSeparators);
  while (!tuple.starts_with(')')) {
    const auto [end, error] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc() || shape.size() > kMaxDimensions) {
      fail("its shape is not a list of at most {} sizes; the file is damaged", kMaxDimensions);
    }
    tuple = skip(tuple.substr(end - tuple.data()), kSeparators);
  }
  return shape;
}

Header parse_dict(std::string_view dict) {
  Header header;
  std::string_view type = value_of("descr", dict).substr(0, 16);
  type = type.starts_with('[') ? "structured" : type.substr(0, type.find_first_of("'\""));
  const std::string_view kind = skip(type, "<>=|");
  if (kind != "f2" && kind != "f4" && kind != "f8") {
    fail("its dtype is {}, not float16, float32 or float64; save it with .astype('float32')", type);
  }
  header.item_size = kind.back() - '0';
  header.big_endian = type.starts_with('>');

  const std::string_view fortran_order = value_of("fortran_order", dict);
  header.fortran_order = fortran_order.starts_with("True");
  if (!header.fortran_order && !fortran_order.starts_with("False")) {
    fail("its fortran_order is neither True nor False; the file is damaged");
  }
  header.shape = parse_shape(value_of("shape", dict));
  return header;
}

// Leaves the array's bytes in `rest`.
Header take_header(std::string_view& rest) {
  if (rest.starts_with("PK")) fail("it is a zip archive, such as .npz; save with numpy.save");
  if (rest.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer; run `git lfs pull`");
  if (!rest.starts_with(kMagic) && rest.substr(0, 10).ends_with("{\""))
    fail("it is a safetensors file; save one tensor with numpy.save");
  if (!rest.starts_with(kMagic)) fail("it is not a .npy file; save the array with numpy.save");
  take(rest, kMagic.size());
  const std::uint64_t version = load_unsigned(take(rest, 2).substr(0, 1));
  if (version < 1 || version > 3) fail("it has .npy version {}; 1 to 3 are supported", version);
  const std::uint64_t dict_size = load_unsigned(take(rest, version == 1 ? 2 : 4));
  return parse_dict(take(rest, dict_size));
}

// Where the element that is stored at `index` in Fortran order lies in C order.
std::uint64_t c_index(std::uint64_t index, const Dimensions& shape) {
  std::uint64_t result = 0;
  for (const std::uint64_t size : shape) {
    result = result * size + index % size;
    index /= size;
  }
  return result;
}

}  // namespace

Array parse_npy(std::span<const std::byte> file) {
  std::string_view rest(reinterpret_cast<const char*>(file.data()), file.size());
  const Header header = take_header(rest);
  const std::uint64_t count = element_count(header.shape);
  if (rest.size() % header.item_size != 0 || rest.size() / header.item_size != count) {
    fail("shape {} needs {} values of {} bytes, but {} bytes follow the header; save it again",
         shape_text(header.shape), count, header.item_size, rest.size());
  }
  Array array{header.shape, std::vector<float>(count)};
  for (std::uint64_t i = 0; i < count; ++i) {
    array.values[header.fortran_order ? c_index(i, header.shape) : i] =
        load_float(rest.substr(i * header.item_size, header.item_size), header.big_endian);
  }
  return array;
}

Array read_npy(const std::filesystem::path& path) {
  const InputFile file = open_input(path);
  try {
    return parse_npy(file.bytes);
  } catch (const std::runtime_error& error) {
    fail("cannot read {}: {}", path.string(), error.what());
  }
}

std::string npy_header(const Dimensions& shape) {
  constexpr std::size_t kPrefixSize = kMagic.size() + 4;
  constexpr std::size_t kAlignment = 64;
  std::string dict =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': {}, }}", shape_text(shape));
  dict.append(kAlignment - 1 - (kPrefixSize + dict.size()) % kAlignment, ' ').push_back('\n');

  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)};
  return header + dict;
}

std::string shape_text(const Dimensions& shape) {
  std::string sizes;
  for (const std::uint64_t size : shape)
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "(" + sizes + (shape.size() == 1 ? ",)" : ")");
}

std::uint64_t element_count(const Dimensions& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) {
      fail("an array of shape {} is too large", shape_text(shape));
    }
  }
  return count;
}

}  // namespace jitbench
