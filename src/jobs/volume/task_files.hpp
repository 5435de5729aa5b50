#pragma once

#include <deque>

#include "base/files.hpp"
#include "base/outputs.hpp"
#include "jobs/volume/stage.hpp"

namespace cuboid {

inline bool asks_for_any(const TaskFiles& files) {
  return !files.masks.empty() || !files.statistics.empty();
}

void claim_task_files(Outputs& outputs, const TaskFiles& files, const LabelNames& names);

// They are whole and staged, for the caller to commit.
std::deque<AtomicFile> write_task_files(const TaskFiles& files, const Volume& scan,
                                        const Prediction& prediction, const LabelNames& names,
                                        int threads);

}  // namespace cuboid
