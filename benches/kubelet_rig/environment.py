"""The hardware and the versions that a run's figures belong to."""

import os
import platform
import subprocess
import time
from pathlib import Path


def proc_field(file: str, name: str) -> str:
    fields = (line.partition(":") for line in Path("/proc", file).read_text().splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() == name), "unknown")


def version(program: Path) -> str:
    return subprocess.check_output([program, "--version"], text=True, timeout=30).splitlines()[0]


def describe(binaries: Path) -> dict[str, str]:
    programs = [binaries / name for name in ("kube-apiserver", "kubelet", "etcd")]
    memory_kib = int(proc_field("meminfo", "MemTotal").split()[0])
    return {
        "date": time.strftime("%F", time.gmtime()),
        "processor": proc_field("cpuinfo", "model name"),
        "cores": str(len(os.sched_getaffinity(0))),
        "memory": f"{memory_kib / 2**20:.0f} GiB",
        "load before the run": f"{os.getloadavg()[0]:.2f}",
        "kernel": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        **{program.name: version(program).split()[-1] for program in programs if program.exists()},
    }
