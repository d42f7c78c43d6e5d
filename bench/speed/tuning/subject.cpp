#include "speed/tuning/subject.hpp"

#include <algorithm>
#include <map>

#include "io/terminal.hpp"
#include "speed/timing/memory.hpp"

namespace jitbench {
namespace {

constexpr std::size_t kMostShapes = 3;
// Further rows behave like the first ones, and would only slow the search.
constexpr std::uint64_t kMostWeights = 1 << 24;

quantjit::Shape shortened(std::uint64_t out, std::uint64_t in) {
  return {.out = std::clamp<std::uint64_t>(kMostWeights / in, 1, out), .in = in};
}

Subject in_common_shapes(const Format& format) {
  const std::uint64_t multiple = format.info().in_multiple;
  return {format,
          {shortened(4096, round_up(4096, multiple)), shortened(4096, round_up(14336, multiple))}};
}

// A format's matrices in a model.
struct Usage {
  Format format;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> weights_by_shape;
  std::uint64_t weights = 0;

  Subject subject() const {
    std::multimap<std::uint64_t, quantjit::Shape, std::greater<>> ranked;
    for (const auto& [shape, count] : weights_by_shape) {
      ranked.emplace(count, shortened(shape.first, shape.second));
    }
    Subject subject{format};
    for (const auto& [count, shape] : ranked) {
      if (subject.shapes.size() < kMostShapes) subject.shapes.push_back(shape);
    }
    return subject;
  }
};

// The format with most weights comes first, so a short budget goes where it counts.
std::vector<Subject> subjects_in(const ModelSource& source) {
  std::vector<Usage> usages;
  for (const Tensor& tensor : open_model(source).tensors) {
    if (tensor.shape.size() < 2) continue;
    const AnyWeights& matrix = tensor.weights;
    auto usage = std::ranges::find(usages, matrix.format().name(),
                                   [](const Usage& known) { return known.format.name(); });
    if (usage == usages.end()) usage = usages.insert(usage, {matrix.format()});
    const std::uint64_t weights = matrix.experts() * matrix.out() * matrix.in();
    usage->weights_by_shape[{matrix.out(), matrix.in()}] += weights;
    usage->weights += weights;
  }
  if (usages.empty()) fail("{} holds no usable matrix", source.path.string());
  std::ranges::sort(usages, std::greater{}, &Usage::weights);
  std::vector<Subject> subjects;
  std::ranges::transform(usages, std::back_inserter(subjects), &Usage::subject);
  return subjects;
}

}  // namespace

std::vector<Subject> list_subjects(const ModelSource& model, std::vector<std::string> formats,
                                   std::vector<std::string> caches) {
  if (formats.empty() && caches.empty()) {
    caches = {"f16"};
    if (model.path.empty()) formats = {"q4_k", "q6_k", "q4_0", "q8_0"};
  }
  const std::vector<Subject> used =
      model.path.empty() ? std::vector<Subject>() : subjects_in(model);
  std::vector<Subject> subjects;
  if (formats.empty()) subjects = used;
  for (const std::string& name : formats) {
    const Format format = find_format(name);
    const auto found = std::ranges::find(
        used, format.name(), [](const Subject& subject) { return subject.format.name(); });
    if (found == used.end() && !used.empty()) {
      fail("{} has no {} matrix; leave out --format or the model", model.path.string(),
           format.name());
    }
    subjects.push_back(used.empty() ? in_common_shapes(format) : *found);
  }
  for (const std::string& name : caches) subjects.push_back({find_format(name)});
  return subjects;
}

}  // namespace jitbench
