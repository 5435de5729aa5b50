#pragma once

#include <string>
#include <string_view>

// Any part of a URL but its host may hold a secret: cameras put passwords in the path, and signed
// links have their token there or in the query.
namespace cuboid {

// Keeps the scheme, the host, and the name of a file at the end: "https://***@host/***/a.mp4?***".
std::string url_without_secrets(std::string_view url);

// The same for each URL in a message about `url`, which may also quote parts of that one.
std::string message_without_secrets(std::string message, std::string_view url);

}  // namespace cuboid
