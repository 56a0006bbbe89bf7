// Judges the facts about a machine. These functions look at nothing but their arguments.

#ifndef TOOLS_WEFT_DOCTOR_CHECKS_H_
#define TOOLS_WEFT_DOCTOR_CHECKS_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tools/weft/doctor/machine.h"

namespace weft::cli::doctor {

enum class Verdict : uint8_t {
  kOk,
  kAbsent,   // The machine has no such thing, and need not.
  kWarning,  // Models run, but more slowly than they could, or without some of the hardware.
  kFailed,   // Something that is installed, or was asked for, does not work.
};

struct Finding {
  std::string check;
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::string fix;  // Every warning and failure has one.
};

using Findings = std::vector<Finding>;

// Runs all the checks below.
Findings Examine(const Machine& machine);

void CheckPlugins(const Machine& machine, Findings& findings);
void CheckCredentials(const Machine& machine, Findings& findings);
void CheckCpus(const Machine& machine, Findings& findings);
void CheckMemory(const Machine& machine, Findings& findings);
void CheckLimits(const Machine& machine, Findings& findings);

void CheckRdma(const Machine& machine, Findings& findings);
void CheckLockedMemory(const Machine& machine, Findings& findings);
void CheckGpus(const Machine& machine, Findings& findings);
void CheckNccl(const Machine& machine, Findings& findings);
void CheckGpuDirect(const Machine& machine, Findings& findings);
void CheckNuma(const Machine& machine, Findings& findings);

// Adds the findings of one check.
class Notes {
 public:
  Notes(std::string check, Findings& findings) : check_(std::move(check)), findings_(findings) {}

  void Ok(std::string detail) { Add(Verdict::kOk, std::move(detail), ""); }
  void Absent(std::string detail) { Add(Verdict::kAbsent, std::move(detail), ""); }
  void Warn(std::string detail, std::string fix) {
    Add(Verdict::kWarning, std::move(detail), std::move(fix));
  }
  void Fail(std::string detail, std::string fix) {
    Add(Verdict::kFailed, std::move(detail), std::move(fix));
  }

 private:
  void Add(Verdict verdict, std::string detail, std::string fix) {
    findings_.push_back({check_, verdict, std::move(detail), std::move(fix)});
  }

  const std::string check_;
  Findings& findings_;
};

}  // namespace weft::cli::doctor

#endif  // TOOLS_WEFT_DOCTOR_CHECKS_H_
