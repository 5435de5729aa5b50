#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"

struct zip;

namespace cuboid::importer {

class ZipArchive {
 public:
  struct Member {
    std::string name;
    uint64_t index = 0;
    uint64_t size = 0;
  };

  // `kind` is what messages call it: "Keras archive".
  ZipArchive(Bytes content, std::string kind);

  std::optional<Member> find(const std::string& name) const;
  std::optional<Member> find_in_any_folder(const std::string& name) const;
  Bytes read(const Member& member) const;  // after its checksum has held

  [[noreturn]] void fail_as_damaged(std::string_view detail) const;

 private:
  std::optional<Member> find(const std::string& name, unsigned flags) const;

  Bytes content_;
  std::string kind_;
  std::shared_ptr<zip> zip_;
};

}  // namespace cuboid::importer
