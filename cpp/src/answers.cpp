// The measures of tasks/picture.py, score.py and transcript.py.
#include <numeric>

#include "judge.h"

namespace trt_pipeline::detail {
namespace {

using Text = std::vector<std::size_t>;

std::size_t edit_distance(const Text& first, const Text& second) {
  std::vector<std::size_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::size_t letter : first) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 0; at < second.size(); ++at) {
      const std::size_t replaced = diagonal + (letter != second[at]);
      diagonal = row[at + 1];
      row[at + 1] = std::min({replaced, diagonal + 1, row[at] + 1});
    }
  }
  return row.back();
}

// Without repeats, and then without blanks.
Text collapsed(Text path, std::size_t blank) {
  path.erase(std::unique(path.begin(), path.end()), path.end());
  path.erase(std::remove(path.begin(), path.end(), blank), path.end());
  return path;
}

}  // namespace

double worst_patch_error(const Array& expected, const Array& actual, const OutputKind& kind) {
  constexpr std::size_t kSide = 8;
  const std::size_t rank = expected.shape().size(), first = kind.channel_axis == 1 ? 2 : 1;
  if (rank != (kind.channel_axis ? 4u : 3u)) return 0;
  const std::size_t height = extent(expected, first), width = extent(expected, first + 1);
  const std::size_t inner = kind.channel_axis == 3 ? extent(expected, 3) : 1;
  const std::size_t sample = expected.size() / extent(expected, 0);
  const std::size_t rows = (height + kSide - 1) / kSide, columns = (width + kSide - 1) / kSide;
  struct Patch {
    double errors = 0, sizes = 0, count = 0;
  };
  std::vector<Patch> patches(extent(expected, 0) * rows * columns);
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const std::size_t x = at / inner % width, y = at / inner / width % height;
    Patch& patch = patches[(at / sample * rows + y / kSide) * columns + x / kSide];
    const double wanted = finite(expected.at(at));
    patch.errors += std::pow(finite(actual.at(at)) - wanted, 2);
    patch.sizes += wanted * wanted;
    ++patch.count;
  }
  double usual = 0, worst = 0;
  for (const Patch& patch : patches) usual += patch.sizes / patch.count;
  usual = usual > 0 ? usual / static_cast<double>(patches.size()) : 1;
  for (const Patch& patch : patches) {
    worst = std::max(worst, patch.errors / std::max(patch.sizes, usual * patch.count));
  }
  return std::sqrt(worst);
}

double share_in_order(const Array& expected, const Array& actual, const Array& queries,
                      double tie) {
  double kept = 0, pairs = 0;
  for (std::size_t better = 0; better < expected.size(); ++better) {
    for (std::size_t worse = 0; worse < expected.size(); ++worse) {
      if (queries.at(better) != queries.at(worse)) continue;
      if (!(expected.at(better) - expected.at(worse) > 2 * tie)) continue;
      kept += actual.at(better) > actual.at(worse);
      ++pairs;
    }
  }
  return pairs > 0 ? kept / pairs : 1;
}

double share_of_text_kept(const Array& expected, const Array& actual, const OutputKind& kind,
                          double tie) {
  const std::vector<Answer> frames = top_classes(expected, actual, Flags(expected.size(), true),
                                                 extent(expected, 2), 1, tie, kind.lead);
  const bool time_first = kind.time_axis == 0;
  const std::size_t samples = extent(expected, time_first), steps = frames.size() / samples;
  std::size_t edits = 0, letters = 0;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    Text right, given, excused;
    for (std::size_t step = 0; step < steps; ++step) {
      const Answer& frame = frames[time_first ? step * samples + sample : sample * steps + step];
      right.push_back(static_cast<std::size_t>(frame.label));
      given.push_back(frame.given);
      excused.push_back(frame.lost ? given.back() : right.back());
    }
    const Text text = collapsed(right, kind.blank);
    edits += std::min(edit_distance(text, collapsed(given, kind.blank)),
                      edit_distance(text, collapsed(excused, kind.blank)));
    letters += text.size();
  }
  return std::max(1 - static_cast<double>(edits) / std::max(static_cast<double>(letters), 1.0),
                  0.0);
}

}  // namespace trt_pipeline::detail
