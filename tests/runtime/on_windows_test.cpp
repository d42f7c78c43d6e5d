// What is different on Windows: processor groups, paths, files in use, and starting programs.
#include <quantjit/tuning.hpp>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "runtime/system/files.hpp"
#include "runtime/system/libraries.hpp"
#include "runtime/system/memory_limits.hpp"
#include "runtime/system/pages.hpp"
#include "runtime/system/paths.hpp"
#include "runtime/system/process.hpp"
#include "runtime/system/replacing_file.hpp"
#include "runtime/system/windows/processor_groups.hpp"
#include "runtime/system/windows/win32.hpp"
#include "support/blocks.hpp"
// It must follow windows.h.
#include <shellapi.h>

using namespace test;

namespace {

std::size_t count_entries(const std::filesystem::path& folder) {
  std::error_code error;
  return qj::list_folder(folder, error).size();
}

void replace_text(const std::filesystem::path& path, const std::string& text) {
  qj::ReplacingFile file(path, "part", qj::ReplacingFile::Signals::are_caught);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

std::string q4_0_named(const std::string& name) {
  return replaced(Format::find("q4_0").info().descriptor, "\"q4_0\"", '"' + name + '"');
}

}  // namespace

BOOST_AUTO_TEST_SUITE(on_windows)

BOOST_AUTO_TEST_CASE(groups_get_threads_in_turn_and_by_their_cpus) {
  qj::CpuList cpus;
  qj::CpusOfGroup{0, UINT64_MAX}.append_to(cpus);
  qj::CpusOfGroup{1, 0xFF}.append_to(cpus);
  BOOST_TEST((cpus.size() == 72 && cpus.back() == 71));
  std::vector<int> groups;
  for (std::size_t turn = 0; turn < cpus.size(); ++turn) {
    const auto [group, mask] = qj::group_in_turn(cpus, turn);
    BOOST_TEST(mask == (group == 0 ? UINT64_MAX : 0xFF));
    groups.push_back(group);
  }
  BOOST_TEST((groups[0] == 0 && groups[1] == 1 && groups[2] == 0));
  BOOST_TEST(std::ranges::count(groups, 1) == 8);
}

BOOST_AUTO_TEST_CASE(a_thread_that_ends_at_once_can_be_joined) {
  const qj::Confinement on_one_cpu({qj::affinity_cpus()[0]});
  int ended = 0;
  for (int thread = 0; thread < 1000; ++thread) std::thread([&] { ++ended; }).join();
  BOOST_TEST(ended == 1000);
}

// Wine would open them without the prefix too.
BOOST_AUTO_TEST_CASE(long_paths_are_spelled_verbatim) {
  const std::string tail = std::string(200, 'a') + '\\' + std::string(200, 'b');
  BOOST_TEST(qj::openable("C:/x/../" + tail).string() == R"(\\?\C:\)" + tail);
  BOOST_TEST(qj::openable(R"(\\?\C:\)" + tail).string() == R"(\\?\C:\)" + tail);
  BOOST_TEST(qj::openable(R"(\\server\share\)" + tail).string() ==
             R"(\\?\UNC\server\share\)" + tail);
  BOOST_TEST(qj::openable("a/b").string() == "a/b");
}

BOOST_AUTO_TEST_CASE(the_format_path_splits_at_semicolons_and_takes_any_folder) {
  const TemporaryFolder first;
  const TemporaryFolder second;
  const std::filesystem::path deep = second / ("модели 模型 " + std::string(230, 'x'));
  BOOST_REQUIRE(CreateDirectoryW(qj::openable(deep).c_str(), nullptr));
  replace_text(first / "one.toml", q4_0_named("one"));
  replace_text(deep / "два.toml", q4_0_named("two"));
  {
    const ScopedVariable path("QUANTJIT_FORMAT_PATH", (first / "").string() + ';' + deep.string());
    BOOST_TEST(Format::find("one").name() == "one");
    BOOST_TEST(Format::find("two").name() == "two");
    BOOST_TEST(Format::load(deep / "два.toml").name() == "two");
  }
  quantjit::Profile::record(deep / "профиль",
                            {Format::find("q4_0"), Order::panel, Isa::avx2, Activations::i8},
                            {{"prefetch_bytes", 512}});
  BOOST_TEST(error_of([&] { quantjit::Profile::load(deep / "профиль"); }) == "no error");
  for (const char* name : {"два.toml", "профиль"}) DeleteFileW(qj::openable(deep / name).c_str());
  BOOST_TEST(RemoveDirectoryW(qj::openable(deep).c_str()));
}

BOOST_AUTO_TEST_CASE(a_path_in_a_code_page_is_refused) {
  qj_format* format = nullptr;
  BOOST_TEST(qj_format_load("caf\xE9.toml", &format) == QJ_ERROR_ARGUMENT);
  BOOST_TEST(mentions(qj_last_error(), "not UTF-8"));
}

BOOST_AUTO_TEST_CASE(a_mapped_file_is_not_replaced_and_the_error_says_why) {
  const TemporaryFolder folder;
  replace_text(folder / "model", "old\r\n\x1A");
  {
    const qj::MappedFile mapped(folder / "model");
    BOOST_TEST(
        mentions(error_of([&] { replace_text(folder / "model", "new"); }), "open or mapped"));
    BOOST_TEST(mapped.text() == "old\r\n\x1A");
    BOOST_TEST(count_entries(folder / "") == 1U);
  }
  replace_text(folder / "model", "new\n");
  BOOST_TEST(qj::MappedFile(folder / "model").text() == "new\n");
  replace_text("NUL", "nothing");
}

BOOST_AUTO_TEST_CASE(a_folder_has_one_holder_of_its_lock_and_keeps_no_trace) {
  const TemporaryFolder folder;
  std::atomic<bool> has_it = false;
  qj::Guard lock = qj::lock_folder(folder / "");
  std::thread rival([&] { has_it = qj::lock_folder(folder / "") != nullptr; });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  BOOST_TEST(!has_it);
  lock.reset();
  rival.join();
  BOOST_TEST(has_it);
  BOOST_TEST(count_entries(folder / "") == 0U);
}

BOOST_AUTO_TEST_CASE(mapped_and_open_files_are_found) {
  const std::array<std::uint8_t, 2> start = {1, 2};
  const qj::FileInMemory file(start, 1 << 16);
  const qj::MappedFile mapped(file.path());
  const std::span bytes = std::as_bytes(mapped.bytes());
  qj::release_mapped_pages(bytes);
  BOOST_TEST((bytes.size() == 1 << 16 && mapped.bytes()[1] == 2 && mapped.bytes().back() == 0));
  BOOST_TEST(qj::file_mapping_of(bytes.subspan(5000)) == bytes.data());
  const std::shared_ptr<std::byte> pages = qj::map_pages(1 << 16);
  BOOST_TEST(qj::file_mapping_of({pages.get(), 1 << 16}) == nullptr);
  BOOST_TEST(!qj::lock_pages({pages.get(), 1 << 16}));

  const auto is_open = [&] {
    return std::ranges::count(qj::open_files(), qj::resolved(file.path()));
  };
  BOOST_TEST(is_open() == 0);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(
      std::fopen(file.path().c_str(), "rb"), std::fclose);
  BOOST_TEST(is_open() == 1);
}

BOOST_AUTO_TEST_CASE(memory_is_measured_and_unlimited_outside_a_job) {
  const qj::Memory memory = qj::physical_memory();
  BOOST_TEST((memory.free > 0 && memory.free <= memory.total));
  BOOST_TEST(qj::private_resident_bytes() < memory.total);
  BOOST_TEST(qj::mapping_limits().empty());
}

BOOST_AUTO_TEST_CASE(a_library_answers_for_those_that_it_needs) {
  HMODULE base = GetModuleHandleW(L"ntdll.dll");
  const void* symbol = qj::find_symbol(base, "NtClose");
  BOOST_TEST(qj::library_base(symbol) == base);
  BOOST_TEST(qj::find_symbol(GetModuleHandleW(L"kernel32.dll"), "NtClose") == symbol);
  BOOST_TEST(qj::find_symbol(nullptr, "NtClose") == symbol);
  BOOST_TEST(qj::find_symbol(base, "CreateFileW") == nullptr);
  BOOST_TEST(qj::library_base(std::string().c_str()) == nullptr);
}

BOOST_AUTO_TEST_CASE(a_program_gets_its_arguments_whole_and_tells_how_it_ended) {
  for (const std::string text : {"", "a b", R"(C:\a b\)", R"(\"\\")", "é&ü", R"(a\\b)"}) {
    int count = 0;
    const std::unique_ptr<wchar_t*, HLOCAL (*)(HLOCAL)> words(
        CommandLineToArgvW(qj::to_wide("x " + qj::for_shell(text)).c_str(), &count), LocalFree);
    BOOST_TEST((count == 2 && qj::to_narrow(words.get()[1]) == text), text);
  }
  BOOST_TEST(qj::run_program({"cmd", "/c", "echo", "hello"}).output == "hello\n");
  BOOST_TEST(qj::run_program({"cmd", "/c", "exit", "3"}).failure == "exited with status 3");
  BOOST_TEST(mentions(error_of([] { qj::run_program({"absent"}); }), "cannot run absent"));
}

BOOST_AUTO_TEST_CASE(a_question_may_fault_or_abort) {
  const std::shared_ptr<std::byte> page = qj::map_pages(1);
  protect({page.get(), 1}, Access::none);
  BOOST_TEST(qj::holds_in_child([] { return true; }));
  BOOST_TEST(!qj::holds_in_child([&] { return *page == std::byte{}; }));
  for (int time = 0; time < 2; ++time)
    BOOST_TEST(!qj::holds_in_child([]() -> bool { std::abort(); }));
}

BOOST_AUTO_TEST_CASE(what_only_linux_has_is_refused_with_the_reason,
                     *boost::unit_test::precondition(has_avx2)) {
  const ScopedVariable request("QUANTJIT_PERF_MAP", "1");
  std::string log;
  const Context context({.log = [&](std::string_view line) { log += line; }});
  context.kernel(weights_of("q8_0", 1, q8_block(1)), 1);
  BOOST_TEST(mentions(log, "only Linux's perf"));
  BOOST_TEST(mentions(error_of([] { qj::preload("hook.dll"); }), "Windows cannot preload"));
}

BOOST_AUTO_TEST_SUITE_END()
