#pragma once

#include <vector>

#include "cuboid/plugin.h"
#include "ir/plugin.hpp"

namespace cuboid::importer {

// An attribute in the C form, which points into it and into the original.
class AttributeView {
 public:
  explicit AttributeView(const PluginAttribute& attribute);
  AttributeView(const AttributeView&) = delete;
  AttributeView& operator=(const AttributeView&) = delete;

  const cuboid_attribute& get() const { return plain_; }

 private:
  std::vector<const char*> texts_;
  cuboid_attribute plain_;
};

// Does nothing for an operator that has none.
void attach_cpu_code(const cuboid_operator& op, const PluginCall& call);

}  // namespace cuboid::importer
