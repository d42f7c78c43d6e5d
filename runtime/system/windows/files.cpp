#include "runtime/system/files.hpp"

#include <ratio>

#include "formats/error.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/windows/opening.hpp"
// It must follow windows.h.
#include <winioctl.h>

namespace qj {
namespace {

std::uint64_t joined(DWORD high, DWORD low) { return std::uint64_t{high} << 32 | low; }

// False for a pipe or a device.
bool describe(const Handle& file, BY_HANDLE_FILE_INFORMATION& info) {
  return GetFileType(file.get()) == FILE_TYPE_DISK && GetFileInformationByHandle(file.get(), &info);
}

bool is_folder(const BY_HANDLE_FILE_INFORMATION& info) {
  return (info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto refuse = [&](const std::string& cause) {
    fail(Fault::file, "cannot read '{}': {}", path.string(), cause);
  };
  const Handle file = open_existing(path, GENERIC_READ);
  if (!file) refuse(last_error().message());
  BY_HANDLE_FILE_INFORMATION info{};
  if (!describe(file, info) || is_folder(info))
    refuse("it is a folder, a pipe or a device; name a regular file");
  const std::size_t size = joined(info.nFileSizeHigh, info.nFileSizeLow);
  if (size == 0) return;
  const Handle section = own(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  if (!section) refuse(last_error().message());
  const void* data = MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, size);
  if (data == nullptr) refuse(last_error().message());
  mapping_ = {data, UnmapViewOfFile};
  bytes_ = {static_cast<const std::uint8_t*>(data), size};
}

// Memory has no path here, so it is a sparse, temporary file.
FileInMemory::FileInMemory(std::span<const std::uint8_t> start, std::uint64_t size) {
  const std::filesystem::path path = make_temporary_file();
  file_ = {nullptr, [path](const void*) { DeleteFileW(path.c_str()); }};
  path_ = path.string();
  const Handle file = open_existing(path, GENERIC_WRITE);
  FILE_END_OF_FILE_INFO end = {.EndOfFile = {.QuadPart = static_cast<LONGLONG>(size)}};
  DWORD bytes = 0;
  check_call(
      file &&
          DeviceIoControl(file.get(), FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &bytes, nullptr) &&
          WriteFile(file.get(), start.data(), start.size(), &bytes, nullptr) &&
          SetFileInformationByHandle(file.get(), FileEndOfFileInfo, &end, sizeof end),
      "cannot make a sparse file");
}

FileStamp::FileStamp(const std::string& path) {
  using namespace std::chrono_literals;
  using Ticks = std::chrono::duration<std::int64_t, std::ratio<100, std::nano::den>>;
  constexpr std::chrono::seconds kFrom1601To1970(11'644'473'600);
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const Handle file = open_existing(path, FILE_READ_ATTRIBUTES);
  exists_ = file != nullptr;
  BY_HANDLE_FILE_INFORMATION info{};
  FILE_BASIC_INFO times{};
  if (!exists_ || !describe(file, info)) return;
  is_regular_ = !is_folder(info);
  identity_ = {info.dwVolumeSerialNumber, joined(info.nFileIndexHigh, info.nFileIndexLow)};
  size_ = joined(info.nFileSizeHigh, info.nFileSizeLow);
  // FAT keeps no time of change, so its files are always read again.
  GetFileInformationByHandleEx(file.get(), FileBasicInfo, &times, sizeof times);
  if (times.ChangeTime.QuadPart == 0) return;
  changed_ = Ticks(times.ChangeTime.QuadPart) - kFrom1601To1970;
  // A second change within one tick of the file system's clock would get the same time.
  is_settled_ = std::chrono::abs(now - changed_) > (changed_ % 1s == 0s ? 2000ms : 20ms);
}

std::optional<std::string> read_regular_file(const std::filesystem::path& path, std::size_t most) {
  std::string text(most, '\0');  // first, since an open file holds up a writer
  Handle file;
  check_call(persist([&] { return (file = open_existing(path, GENERIC_READ)) != nullptr; }));
  if (BY_HANDLE_FILE_INFORMATION info{}; !describe(file, info) || is_folder(info)) return {};
  DWORD size = 0;
  check_call(ReadFile(file.get(), text.data(), most, &size, nullptr));
  text.resize(size);
  return text;
}

void require_writable(const std::filesystem::path& file) {
  check_call(persist([&] { return open_existing(file, GENERIC_WRITE | DELETE) != nullptr; }));
}

void rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  const std::filesystem::path source = openable(from);
  const std::filesystem::path target = openable(to);
  check_call(persist([&] { return MoveFileW(source.c_str(), target.c_str()) != 0; }));
}

// A folder cannot be locked. A file that nobody may share can, and it goes with its last handle.
Guard lock_folder(const std::filesystem::path& folder) {
  const std::filesystem::path name = openable(folder / ".quantjit-lock");
  Handle lock;
  const auto take = [&] {
    lock = own(CreateFileW(name.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS,
                           FILE_FLAG_DELETE_ON_CLOSE, nullptr));
    return lock != nullptr;
  };
  while (!persist(take)) check_call(GetLastError() == ERROR_SHARING_VIOLATION);
  return lock;
}

void append_to_perf_map(std::string_view /*lines*/) {
  throw std::system_error(make_error_code(std::errc::not_supported),
                          "a perf map serves only Linux's perf; unset QUANTJIT_PERF_MAP");
}

}  // namespace qj
