#include "jobs/video/urls.hpp"

#include <algorithm>
#include <vector>

#include "base/parse.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kHidden = "***";
constexpr std::string_view kAfterScheme = "://";
constexpr size_t kNowhere = std::string_view::npos;

std::string_view before(std::string_view whole, std::string_view any_of) {
  return whole.substr(0, whole.find_first_of(any_of));
}

bool is_file_name(std::string_view name) {
  constexpr size_t kLongestEnding = 4;
  const size_t dot = name.rfind('.');
  return dot != kNowhere && name.size() - dot - 1 <= kLongestEnding &&
         name.find_first_of("=&;:") == kNowhere;
}

void replace_all(std::string& message, std::string_view old, std::string_view replacement) {
  for (size_t at = 0; (at = message.find(old, at)) != kNowhere; at += replacement.size())
    message.replace(at, old.size(), replacement);
}

// The words before the host and the values after it, the longest first.
std::vector<std::string_view> secret_words(std::string_view url) {
  constexpr size_t kShortest = 4;  // shorter ones turn up in any sentence
  url.remove_prefix(url.find(kAfterScheme) + kAfterScheme.size());
  std::vector<std::string_view> words;
  std::string_view login = url.find('@') == kNowhere ? "" : url.substr(0, url.rfind('@'));
  while (!login.empty()) {
    words.push_back(before(login, ":/?#@"));
    login.remove_prefix(std::min(words.back().size() + 1, login.size()));
  }
  for (size_t at = 0; (at = url.find('=', at)) != kNowhere; ++at)
    words.push_back(before(url.substr(at + 1), "&;#/ "));
  std::erase_if(words, [](std::string_view word) { return word.size() < kShortest; });
  std::ranges::sort(words, std::greater(), &std::string_view::size);
  return words;
}

}  // namespace

std::string url_without_secrets(std::string_view url) {
  const size_t start = url.find(kAfterScheme) + kAfterScheme.size();
  std::string shown(url.substr(0, start));
  const std::string_view authority = before(url.substr(start), "/?#");
  const std::string_view rest = url.substr(start + authority.size());
  // With a bare / or ? in a password, what looks like the host is the login.
  if (rest.find('@') != kNowhere) return shown.append(kHidden);
  const size_t at = authority.rfind('@');
  if (at != kNowhere) shown += kHidden;
  shown += before(authority.substr(at == kNowhere ? 0 : at), " &;");
  const std::string_view path = before(rest, "?# ");
  const size_t slash = path.rfind('/');
  if (path.size() > 1) {
    const bool has_name = is_file_name(path.substr(slash));
    if (slash > 0 || !has_name) shown.append("/").append(kHidden);
    if (has_name) shown += path.substr(slash);
  }
  if (path.size() < rest.size()) shown.append("?").append(kHidden);
  return shown;
}

std::string message_without_secrets(std::string message, std::string_view url) {
  if (!url.empty()) {
    replace_all(message, url, url_without_secrets(url));
    for (const std::string_view word : secret_words(url)) replace_all(message, word, kHidden);
  }
  // Others come from redirections and playlists.
  std::vector<std::string> words;
  for (const std::string_view word : split(message, ' ')) {
    const size_t end = word.find_last_not_of("'\":,.") + 1;
    const bool is_url = word.substr(0, end).find(kAfterScheme) != kNowhere;
    words.push_back(is_url ? url_without_secrets(word.substr(0, end)).append(word.substr(end))
                           : std::string(word));
  }
  return join(words, " ");
}

}  // namespace cuboid
