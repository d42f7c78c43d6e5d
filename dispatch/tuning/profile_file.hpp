// Profiles as TOML files, which may hold the entries of several CPUs.
#pragma once

#include <filesystem>
#include <string>

#include "dispatch/tuning/profile.hpp"

namespace qj {

// Whatever is unreadable, damaged or meant for another CPU ends up among the profile's problems.
Profile load_profile(const std::filesystem::path& path, const Cpu& cpu);

// Merges `values` into the file's text. If that is damaged or cannot take them, it moves to another
// file, and the result says so; otherwise the result is empty.
std::string record_in_profile(const std::filesystem::path& path, const Cpu& cpu,
                              const TuningTarget& target, const KnobValues& values);

}  // namespace qj
