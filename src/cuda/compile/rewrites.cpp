#include "cuda/compile/rewrites.hpp"

#include <map>
#include <set>

namespace cuboid::cuda {

double estimate_us(const LoweredLayer& layer, const Setting& setting) {
  const double estimate = best_by_rule(layer.tactics).estimate_us;
  if (estimate > 0) return estimate;
  const Rates& rates = setting.device.rates;
  return rates.launch_us +
         (static_cast<double>(setting.typical(layer.description.bytes)) / rates.bytes_per_us);
}

bool runs_under(const LoweredLayer& layer, const std::function<bool(int)>& is_taken) {
  return std::ranges::all_of(layer.conditions, [&](const Condition& condition) {
    return is_taken(condition.rewrite) == condition.is_taken;
  });
}

void drop_slower_layers(const std::vector<LoweredLayer>& layers,
                        const std::vector<double>& times_us, std::vector<const Tactic*>& chosen) {
  std::map<int, std::vector<size_t>> affected;
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const Condition& condition : layers[i].conditions)
      affected[condition.rewrite].push_back(i);
  }
  std::set<int> taken;
  const auto runs = [&](size_t i) {
    return runs_under(layers[i], [&](int rewrite) { return taken.contains(rewrite); });
  };
  const auto total_us = [&](const std::vector<size_t>& some) {
    double total = 0;
    for (const size_t i : some) total += runs(i) ? times_us[i] : 0;
    return total;
  };
  for (const auto& [rewrite, some] : affected) {
    const double without = total_us(some);
    taken.insert(rewrite);
    if (total_us(some) >= without) taken.erase(rewrite);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!runs(i)) chosen[i] = nullptr;
  }
}

std::vector<const Tactic*> choose_by_rule(const std::vector<LoweredLayer>& layers,
                                          const Setting& setting) {
  std::vector<const Tactic*> chosen;
  std::vector<double> times_us;
  for (const LoweredLayer& layer : layers) {
    chosen.push_back(&best_by_rule(layer.tactics));
    times_us.push_back(layer.conditions.empty() ? 0 : estimate_us(layer, setting));
  }
  drop_slower_layers(layers, times_us, chosen);
  return chosen;
}

}  // namespace cuboid::cuda
