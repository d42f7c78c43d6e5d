#include "runtime/api/boundary.hpp"

#include <array>
#include <cstdlib>

namespace qj {
namespace {

constexpr std::uint64_t kLargestStruct = 4096;

// A fixed buffer, so that reporting works when memory has run out.
thread_local std::array<char, 2048> last_error{};

qj_status record(qj_status status, std::string_view message) {
  const std::size_t size = message.copy(last_error.data(), last_error.size() - 1);
  last_error[size] = '\0';
  mask_control_characters(std::span(last_error).first(size));
  return status;
}

}  // namespace

qj_status record_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(static_cast<qj_status>(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    return record(QJ_ERROR_MEMORY, "out of memory");
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::illegal_byte_sequence)
      return record(QJ_ERROR_ARGUMENT, "a path is not UTF-8; convert it from your code page");
    return record(QJ_ERROR_FILE, error.what());
  } catch (const std::exception& error) {
    return record(QJ_ERROR_INTERNAL, error.what());
  } catch (...) {
    return record(QJ_ERROR_INTERNAL, "a callback threw an exception");
  }
}

qj_status create_string(char** text, const std::function<std::string()>& make) noexcept {
  return guarded([&] {
    required(text, "the result") = nullptr;
    *text = strdup(make().c_str());
    if (*text == nullptr) throw std::bad_alloc();
  });
}

std::uint64_t checked_struct_size(const void* given, const char* name) {
  const std::uint64_t size = required(static_cast<const std::uint64_t*>(given), name);
  if (size < 2 * sizeof size || size > kLargestStruct) {
    fail(Fault::argument, "the struct_size of `{}` is {}; initialize it with QJ_INIT", name, size);
  }
  return size;
}

Order to_order(int order) {
  if (order < QJ_ORDER_ROW_MAJOR || order > QJ_ORDER_PANEL) {
    fail(Fault::argument,
         "{} is no block order, and none is assumed; give QJ_ORDER_ROW_MAJOR, "
         "QJ_ORDER_INPUT_MAJOR or QJ_ORDER_PANEL",
         order);
  }
  return static_cast<Order>(order);
}

Activations to_activations(int mode) {
  if (!is_activations(mode))
    fail(
        Fault::argument,
        "{} is no activation mode; use QJ_ACTIVATIONS_F32, _I8, _I16, _BF16, _W8A8, _W7A7 or _AUTO",
        mode);
  return static_cast<Activations>(mode);
}

}  // namespace qj

const char* qj_last_error() { return qj::last_error.data(); }

const char* qj_version() { return QUANTJIT_VERSION; }

void qj_string_destroy(char* text) { std::free(text); }
