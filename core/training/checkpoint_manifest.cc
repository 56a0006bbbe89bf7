#include "core/training/checkpoint_manifest.h"

#include <zlib.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "core/base/size_limits.h"
#include "core/base/status.h"

namespace weft::internal {
namespace {

using Json = nlohmann::json;

constexpr char kFormat[] = "tensorweft-checkpoint";
constexpr int64_t kVersion = 1;
constexpr size_t kSaveDigits = 16;

// Neither JSON nor safetensors can hold bytes that are not UTF-8.
std::string Escape(std::string_view name) {
  if (name == "__metadata__") return "%5F_metadata__";  // Safetensors reserves it.
  std::string text;
  for (const char c : name) {
    if (absl::ascii_isgraph(c) && c != '%' && c != '@') {
      text += c;
    } else {
      absl::StrAppendFormat(&text, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return text;
}

std::string Unescape(std::string_view text) {
  std::string name;
  for (size_t i = 0; i < text.size(); ++i) {
    uint32_t byte = 0;
    if (text[i] == '%' && absl::SimpleHexAtoi(text.substr(i + 1, 2), &byte)) {
      name += static_cast<char>(byte);
      i += 2;
    } else {
      name += text[i];
    }
  }
  return name;
}

// The checksum is the first field, and covers the text after it. White space is left out, so a
// change of line endings does no harm.
std::string ChecksumOfManifest(std::string_view text) {
  std::string rest(text.substr(std::min(text.find(','), text.size())));
  std::erase_if(rest, [](char c) { return absl::ascii_isspace(c); });
  return ChecksumOf(rest);
}

// Throws for any other number, which the library would convert whether or not it fitted.
int64_t IntegerOf(const Json& number) {
  const bool fits = number.is_number_unsigned() ? number.get<uint64_t>() <= INT64_MAX
                                                : number.is_number_integer();
  if (fits) return number.get<int64_t>();
  throw Json::other_error::create(0, "a field that must be a 64-bit integer is not", nullptr);
}

// Throws if a field is missing or of another type.
Manifest ReadFields(const Json& json) {
  Manifest manifest;
  json.at("optimizer").get_to(manifest.state.optimizer);
  manifest.state.steps = IntegerOf(json.at("steps"));
  json.at("learning_rate").get_to(manifest.state.learning_rate);
  for (const auto& [name, number] : json.at("position").get_ref<const Json::object_t&>()) {
    manifest.state.position[Unescape(name)] = IntegerOf(number);
  }
  for (const Json& file : json.at("files")) {
    Manifest::Part& part = manifest.parts.emplace_back();
    file.at("name").get_to(part.name);
    part.bytes = IntegerOf(file.at("bytes"));
    file.at("crc32").get_to(part.checksum);
    for (const auto& [key, shape] : file.at("tensors").get_ref<const Json::object_t&>()) {
      Shape& dims = part.tensors[key];
      for (const Json& dim : shape) dims.push_back(IntegerOf(dim));
    }
  }
  return manifest;
}

absl::Status Damaged(std::string_view why) { return InvalidArgument("is damaged: ", why); }

absl::Status CheckParts(const Manifest& manifest) {
  std::set<std::string_view> names;
  std::set<std::string_view> keys;
  for (const Manifest::Part& part : manifest.parts) {
    if (!IsNameFromASave(part.name)) {
      return InvalidArgument("\"", part.name, "\" is not a name that a save gives");
    }
    if (!names.insert(part.name).second) return InvalidArgument("it lists ", part.name, " twice");
    if (part.bytes > INT64_MAX) return InvalidArgument(part.name, " has a negative size");
    if (part.tensors.empty()) return InvalidArgument("it lists no tensor in ", part.name);
    for (const auto& [key, shape] : part.tensors) {
      if (!keys.insert(key).second) return InvalidArgument("it lists \"", key, "\" twice");
      WEFT_RETURN_IF_ERROR(ByteSize(DType::kFloat32, shape).status());
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string FormatManifest(const Manifest& manifest) {
  Json json = {{"crc32", ""},
               {"files", Json::array()},
               {"format", kFormat},
               {"learning_rate", manifest.state.learning_rate},
               {"optimizer", Escape(manifest.state.optimizer)},
               {"position", Json::object()},
               {"steps", manifest.state.steps},
               {"version", kVersion}};
  for (const auto& [name, number] : manifest.state.position) {
    json["position"][Escape(name)] = number;
  }
  for (const Manifest::Part& part : manifest.parts) {
    Json file = {{"name", part.name}, {"bytes", part.bytes}, {"crc32", part.checksum}};
    for (const auto& [key, shape] : part.tensors) {
      file["tensors"][key] = std::vector(shape.begin(), shape.end());
    }
    json["files"].push_back(std::move(file));
  }
  json["crc32"] = ChecksumOfManifest(json.dump());
  return json.dump(2) + "\n";
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) {
  WEFT_RETURN_IF_ERROR(CheckJsonSize(text));
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Damaged("it is truncated, or is not JSON");
  try {
    if (json.at("format") != kFormat) return Damaged("it does not name Tensorweft's format");
    // Before the checksum, which a later version may compute in another way.
    if (const auto version = IntegerOf(json.at("version")); version > kVersion) {
      return InvalidArgument("has version ", version, " of the format, and this release reads up ",
                             "to version ", kVersion, "; use a newer Tensorweft");
    }
    if (json.at("crc32") != ChecksumOfManifest(text)) {
      return Damaged("its checksum is wrong, so it has changed since it was saved");
    }
    Manifest manifest = ReadFields(json);
    if (manifest.state.steps < 0) return Damaged("its count of steps is negative");
    if (const absl::Status parts = CheckParts(manifest); !parts.ok()) {
      return Damaged(parts.message());
    }
    return manifest;
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    return Damaged(what.substr(what.find(' ') + 1));  // After the library's number for the error.
  }
}

std::string KeyOf(const CheckpointEntry& entry) {
  return absl::StrCat(Escape(entry.parameter), entry.slot.empty() ? "" : "@", Escape(entry.slot));
}

std::string ChecksumOf(std::string_view bytes) {
  return absl::StrFormat("%08x",
                         crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string PartName(uint64_t save, size_t index) {
  return absl::StrFormat("weft-%016x-%05d.safetensors", save, index);
}

std::string DraftManifestName(uint64_t save) { return absl::StrFormat("weft-%016x.draft", save); }

bool IsNameFromASave(std::string_view name) {
  std::string_view rest = name;
  uint64_t save = 0;
  if (!absl::ConsumePrefix(&rest, "weft-") || rest.size() <= kSaveDigits ||
      !absl::SimpleHexAtoi(rest.substr(0, kSaveDigits), &save)) {
    return false;
  }
  rest.remove_prefix(kSaveDigits + 1);
  size_t index = 0;
  if (!absl::SimpleAtoi(rest.substr(0, rest.find('.')), &index)) {
    return name == DraftManifestName(save);
  }
  return name == PartName(save, index);
}

}  // namespace weft::internal
