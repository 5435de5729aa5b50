#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// The pieces from which commands print the library's reports.
namespace cuboid::cli {

using Json = nlohmann::json;
using Row = std::vector<std::string>;

constexpr size_t kWidestColumn = 72;

std::string word(const Json& value);  // printable
std::string joined(const Json& items, const char* separator);
std::string fixed(const Json& value, int decimals, double scale = 1);
std::string brief(const Json& value, int digits = 2);
std::string milliseconds(const Json& value);
std::string memory(const Json& bytes);
std::string counted(size_t count, const std::string& noun);
// The first `numeric_columns` are aligned to the right.
std::string table(std::vector<Row> rows, size_t numeric_columns = 0);

std::string placement(const Json& report);
void add_ports(std::vector<Row>& rows, const Json& report);
void add_steps(std::vector<Row>& rows, const Json& report);  // what a job applied
// The format, plans, inputs and outputs of a model or an engine.
std::vector<Row> file_rows(const Json& report);
// Of the report of inspect: the first plan's, or those on the CPU.
Json layers_of(const Json& report);
std::string written(std::vector<Row> rows, const std::string& path);

}  // namespace cuboid::cli
