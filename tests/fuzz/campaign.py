"""Runs libFuzzer on each reader until it has had so much CPU time. A later run carries on.

The folder keeps each reader's corpus and totals, and the input and log of each finding. To replay
a finding, give it to build/fuzz/bin/fuzz_READER.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
READERS = (
    "arrays",
    "checkpoint",
    "engine",
    "graphdef",
    "keras",
    "onnx",
    "saved_model",
    "scans",
    "typed",
    "calibration",
)
LONGEST_INPUT = {
    "arrays": 2048,
    "scans": 2048,
    "typed": 2048,
    "calibration": 512,
    "engine": 1 << 18,
}  # bytes
LONGEST_MODEL = 1 << 17


def build_fuzzers(build):
    folder = build / "fuzz"
    settings = Path(__file__).with_name("sanitised.cmake")
    subprocess.run(["cmake", "-G", "Ninja", "-S", ROOT, "-B", folder, "-C", settings], check=True)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", "fuzzers"], check=True)
    return folder / "bin"


def cpu_seconds(process):
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Fuzzer:
    def __init__(self, reader, programs, folder):
        self.reader, self.program = reader, programs / f"fuzz_{reader}"
        self.folder = folder / reader
        self.corpus, self.findings = self.folder / "corpus", self.folder / "findings"
        self.log, self.totals_file = self.folder / "last.log", self.folder / "totals.json"
        self.longest = LONGEST_INPUT.get(reader, LONGEST_MODEL)
        for path in (self.corpus, self.findings):
            path.mkdir(parents=True, exist_ok=True)

    def sow(self, build):
        from seeds import SEEDS

        for seed in SEEDS[self.reader](build):
            if len(seed) <= self.longest:
                (self.corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def totals(self):
        if self.totals_file.exists():
            return json.loads(self.totals_file.read_text())
        return {"cpu_seconds": 0, "executions": 0, "edges": 0, "findings": 0}

    def run(self, *flags, seconds=float("inf")):
        """Until the first finding, or the end of the CPU time. False after a finding."""
        scratch = self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        command = [
            *(self.program, self.corpus, f"-artifact_prefix={self.findings}/", *flags),
            *(f"-max_len={self.longest}", "-rss_limit_mb=3072", "-malloc_limit_mb=2048"),
            *("-timeout=0", "-report_slow_units=3600"),  # the harness limits CPU time instead
            *("-print_final_stats=1", "-reload=0", "-entropic_scale_per_exec_time=1"),
            "-mutate_depth=2",  # after more changes at once, few models are still valid
            "-entropic_feature_frequency_threshold=2",  # or most time goes to a list of features
        ]
        settings = {
            "TMPDIR": str(scratch),
            "ASAN_OPTIONS": "malloc_context_size=2:quarantine_size_mb=32"  # for speed
            ":handle_abort=1:allow_addr2line=1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        with self.log.open("w") as log:
            process = subprocess.Popen(command, stderr=log, env=settings | dict(os.environ))
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if cpu_seconds(process.pid) > seconds:
                os.kill(process.pid, signal.SIGUSR1)  # libFuzzer ends after the input at hand
            time.sleep(0.2)
        _, process.returncode, usage = ended
        shutil.rmtree(scratch)
        self.add_to_totals(usage.ru_utime + usage.ru_stime)
        return process.returncode == 0

    def add_to_totals(self, seconds):
        said, totals = self.log.read_text(errors="replace"), self.totals()
        executions = re.search(r"number_of_executed_units: (\d+)", said)
        if not executions:
            sys.exit(f"{self.program} did not run to an end:\n{said[-4000:]}")
        totals["cpu_seconds"] = round(totals["cpu_seconds"] + seconds, 1)
        totals["executions"] += int(executions[1])
        totals["edges"] = int([totals["edges"], *re.findall(r" cov: (\d+)", said)][-1])
        if finding := re.search(r"Test unit written to (.*)", said):
            totals["findings"] += 1
            shutil.copy(self.log, finding[1] + ".log")
            # If it is of the corpus, it would end every run at its start.
            (self.corpus / finding[1].rpartition("-")[2]).unlink(missing_ok=True)
        self.totals_file.write_text(json.dumps(totals) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=READERS, help=", ".join(READERS))
    parser.add_argument("--seconds", type=float, default=900, help="for each reader, in all")
    parser.add_argument("--turn", type=float, default=300, help="seconds before the next's turn")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds bin/cuboid")
    parser.add_argument("--folder", type=Path, help="[BUILD/fuzz/runs]")
    parser.add_argument("--programs", type=Path, help="fuzzers that are built already")
    options = parser.parse_args()
    programs = options.programs or build_fuzzers(options.build)
    folder = options.folder or options.build / "fuzz" / "runs"
    fuzzers = [Fuzzer(reader, programs, folder) for reader in options.readers]

    def time_left(fuzzer):
        return options.seconds - fuzzer.totals()["cpu_seconds"]

    while time_left(fuzzer := max(fuzzers, key=time_left)) > 0:
        if not any(fuzzer.corpus.iterdir()):
            fuzzer.sow(options.build)
        fuzzer.run(seconds=min(time_left(fuzzer), options.turn))
        print(fuzzer.reader, fuzzer.totals(), flush=True)
    logs = [str(log) for fuzzer in fuzzers for log in fuzzer.findings.glob("*.log")]
    sys.exit("\n".join(["findings:", *logs]) if logs else 0)


if __name__ == "__main__":
    main()
