#include "python_flags.hpp"

#include <cmath>
#include <cstdlib>

namespace cuboid::cli {
namespace {

using Flag = PythonFlags::Flag;

bool is_flag(const std::string& word) {
  return word.starts_with('-') && word.find_first_not_of("-.0123456789") != std::string::npos;
}

// A name may be cut short, where only one starts so.
const Flag& flag_named(std::span<const Flag> known, const std::string& name) {
  std::vector<const Flag*> longer;
  for (const Flag& flag : known) {
    if (name == flag.name || name == flag.other_name) return flag;
    if (name.size() <= 2) continue;  // it may be a flag of the tool's that is not known here
    if (std::string_view(flag.name).starts_with(name) ||
        std::string_view(flag.other_name).starts_with(name))
      longer.push_back(&flag);
  }
  if (longer.size() == 1) return *longer[0];
  throw UsageError(name + (longer.empty() ? " is not a flag that cuboid takes here"
                                          : " is the start of several flags"));
}

}  // namespace

PythonFlags::PythonFlags(std::span<const Flag> known, const std::vector<std::string>& words) {
  for (auto word = words.begin(); word != words.end();) {
    if (!is_flag(*word)) throw UsageError("\"" + *word + "\" belongs to no flag");
    const size_t equals = word->find('=');
    const Flag& flag = flag_named(known, word->substr(0, equals));
    std::vector<std::string> values;
    if (equals != std::string::npos) values.push_back(word->substr(equals + 1));
    const size_t most = flag.takes == Takes::kSeveral   ? words.size()
                        : flag.takes != Takes::kNothing ? 1
                                                        : 0;
    for (++word; word != words.end() && !is_flag(*word) && values.size() < most; ++word)
      values.push_back(*word);
    if (values.size() > most) throw UsageError(std::string(flag.name) + " takes no value");
    if (values.empty() && (flag.takes == Takes::kOne || flag.takes == Takes::kSeveral))
      throw UsageError(std::string(flag.name) + " needs a value");
    given_[flag.name] = values;
  }
}

std::vector<std::string> PythonFlags::values(const std::string& name) const {
  return has(name) ? given_.at(name) : std::vector<std::string>{};
}

std::string PythonFlags::value(const std::string& name, const std::string& absent) const {
  return values(name).empty() ? absent : values(name)[0];
}

std::string PythonFlags::needed(const std::string& name) const {
  if (!has(name)) throw UsageError(name + " is needed");
  return value(name, "");
}

double PythonFlags::number(const std::string& name, double absent) const {
  if (values(name).empty()) return absent;
  const std::string typed = value(name, "");
  char* end = nullptr;
  const double result = std::strtod(typed.c_str(), &end);
  if (typed.empty() || *end != '\0' || !std::isfinite(result))
    throw UsageError(name + " takes a number, not \"" + typed + "\"");
  return result;
}

}  // namespace cuboid::cli
