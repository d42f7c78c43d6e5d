#include "weights/buffer_type.hpp"

#include <algorithm>
#include <cstring>
#include <list>

#include <memory>
#include "foreign/memory.hpp"
#include "foreign/model.hpp"
#include "runtime/system/pages.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

constexpr std::size_t kAlignment = 64;
using qj::kHugePage;

Plugin* plugin = nullptr;
Table own_type;

// Two regions of one size: ggml places tensors in the first, and a tensor's panels lie at the same
// place in the second.
class Buffer {
 public:
  explicit Buffer(std::size_t size) : size_(size), region_((size / kHugePage + 1) * kHugePage) {
    pages_ = qj::map_aligned_pages(2 * region_, qj::PageUse::sparse);
    if (!pages_ || !qj::claim_pages({base() + region_, region_})) {
      throw std::runtime_error(fmt::format(
          "the system refuses {} MiB of address space; set QUANTJIT_PREPACK to 0, or below {}MiB",
          2 * region_ / kMebibyte, size / kMebibyte));
    }
    qj::advise_pages({base() + region_, region_});
    plugin->loads.note_allocated(size);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { plugin->loads.note_freed(size_); }

  std::byte* base() const { return pages_.get(); }

  Weight& add(const Format& format, const Tensor& tensor) {
    return weights_.emplace_back(format, tensor, tensor.data + region_,
                                 Packers{threads_, plugin->nodes});
  }
  void clear(std::uint8_t value) {
    for (Weight& weight : weights_) weight.forget_panels();
    if (!qj::claim_pages({base(), size_})) throw std::bad_alloc();
    std::memset(base(), value, size_);
  }

 private:
  std::size_t size_;
  std::size_t region_;
  // A thread's stack and heap stay mapped after it ends.
  std::uint64_t threads_ = mappings_are_limited() ? 1 : plugin->load_threads;
  std::shared_ptr<std::byte> pages_;
  std::list<Weight> weights_;
};

Buffer& unwrap(Words buffer) { return *static_cast<Buffer*>(plugin->host.context_of(buffer)); }

// Nothing for a tensor that is kept as it is, as some programs put all of theirs here.
std::optional<Format> format_of(const Tensor& tensor) {
  if (tensor.viewed != nullptr || tensor.counts[0] * tensor.rows() == 0) return {};
  return plugin->types.format_of(tensor);
}

std::size_t tensor_size(Words /*type*/, const Tensor* tensor) {
  std::size_t size = plugin->host.bytes_of(*tensor);
  // llama.cpp still measures the tensors of a rehearsed load, which get no place.
  plugin->attempt("measure a tensor", [&] {
    if (is_foreign(tensor) && !ForeignModel::loading()) {
      size = std::max(size, size_in_file(*tensor));
    } else if (const auto format = format_of(*tensor)) {
      size = format->packed_size(Order::panel, shape_of(*tensor));
    }
  });
  return size;
}

int initialize(Words buffer, Tensor* tensor) {
  const bool done = plugin->attempt("place a tensor", [&] {
    const std::optional<Format> format = format_of(*tensor);
    if (!format && tensor->viewed == nullptr &&
        !qj::claim_pages({tensor->data, plugin->host.bytes_of(*tensor)}))
      throw std::bad_alloc();
    if (!format) return;
    Weight& weight = unwrap(buffer).add(*format, *tensor);
    if (is_foreign(tensor)) {
      const ForeignModel& model = model_of(*tensor);
      weight.store_whole(model.weights(*tensor).bytes().data());
      model.release(*tensor);
      note_resident(weight.served().bytes());
    }
    tensor->extra = &weight;
  });
  return done ? kSuccess : kFailure;
}

// Returns whether some of its bytes may now be changed. If not, graphs that use it will fail.
bool open_for_change(const Tensor* tensor) {
  Weight* weight = weight_of(*tensor);
  return weight == nullptr || plugin->attempt("change a tensor", [&] { weight->abandon_panels(); });
}

void set(Words /*buffer*/, Tensor* tensor, const std::byte* bytes, std::size_t offset,
         std::size_t size) {
  Weight* weight = tensor->viewed == nullptr ? weight_of(*tensor) : nullptr;
  const bool whole = weight != nullptr && size == plugin->host.bytes_of(*tensor);
  if (whole && plugin->attempt("prepack a tensor, so it is used in place",
                               [&] { weight->store_whole(bytes); }))
    return;
  if (whole) weight->forget_panels();
  if (open_for_change(tensor)) std::memcpy(tensor->data + offset, bytes, size);
}

void fill(Words /*buffer*/, Tensor* tensor, std::uint8_t value, std::size_t offset,
          std::size_t size) {
  if (open_for_change(tensor)) std::memset(tensor->data + offset, value, size);
}

void get(Words /*buffer*/, const Tensor* tensor, void* bytes, std::size_t offset,
         std::size_t size) {
  Weight* weight = weight_of(*tensor);
  if (weight == nullptr || plugin->attempt("read a tensor", [&] { weight->restore(); })) {
    std::memcpy(bytes, tensor->data + offset, size);
  } else {
    std::memset(bytes, 0, size);
  }
}

void clear(Words buffer, std::uint8_t value) {
  plugin->attempt("clear a buffer", [&] { unwrap(buffer).clear(value); });
}

template <class Slot>
struct Entry {
  template <class Function>
  Entry(Slot slot, Function* function) : slot(slot), function(reinterpret_cast<void*>(function)) {}
  Slot slot;
  void* function;
};

// The slots are among kOurs, which every layout has.
template <class Slot>
Table arrange(Layout<Slot> layout, std::initializer_list<Entry<Slot>> entries) {
  Table table{};
  for (const auto& [slot, function] : entries) *slot_in(table.data(), layout, slot) = function;
  return table;
}

Words allocate(Words type, std::size_t size) {
  const Table functions =
      arrange(plugin->host.buffer_slots,
              {{buffer_slot::free_buffer, +[](Words buffer) { delete &unwrap(buffer); }},
               {buffer_slot::get_base, +[](Words buffer) { return unwrap(buffer).base(); }},
               {buffer_slot::init_tensor, initialize},
               {buffer_slot::memset_tensor, fill},
               {buffer_slot::set_tensor, set},
               {buffer_slot::get_tensor, get},
               {buffer_slot::clear, clear}});
  Words buffer = nullptr;
  plugin->attempt("allocate the weights", [&] {
    buffer = plugin->host.make_buffer(type, functions, new Buffer(size), size);
  });
  return buffer;
}

}  // namespace

bool is_prepacked(const Tensor* tensor) {
  if (tensor == nullptr || is_foreign(tensor)) return false;
  const Tensor& stored = tensor->stored();
  return stored.extra != nullptr && stored.buffer != nullptr &&
         plugin->host.type_of(stored.buffer) == own_type.data();
}

void unpack_for(const Tensor& op) {
  const Host& host = plugin->host;
  // Any other operation may write to its sources, as an optimizer's or a custom one does.
  const bool only_reads = op.op == host.mul_mat || op.op == host.mul_mat_id ||
                          op.op == host.get_rows || op.op == host.flash_attention;
  for (const Tensor* source : op.sources) {
    if (!is_prepacked(source)) continue;
    const bool was_packed = !weight_of(*source)->is_restored();
    if (only_reads) {
      weight_of(*source)->restore();
    } else {
      weight_of(*source)->abandon_panels();
    }
    if (!was_packed) continue;
    plugin->attempt("note a tensor", [&] {
      plugin->report.decline(
          host.describe(source->stored()),
          fmt::format("{} needs its plain bytes, so it is held twice", host.op_name(op)));
    });
  }
  if (is_prepacked(&op)) weight_of(op)->abandon_panels();
}

Words make_buffer_type(Plugin& shared) {
  plugin = &shared;
  const auto layout = shared.host.type_slots;
  own_type = arrange(layout, {{type_slot::get_name, +[](Words) { return kBufferTypeName; }},
                              {type_slot::alloc_buffer, allocate},
                              {type_slot::get_alignment, +[](Words) { return kAlignment; }},
                              {type_slot::get_alloc_size, tensor_size}});
  own_type[layout.size()] = shared.host.device;
  return own_type.data();
}

}  // namespace quantjit::llama
