"""Finds server programs, and installs them from Debian or conda-forge where they are missing."""

import fcntl
import os
import platform
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

IS_ROOT = os.geteuid() == 0
# Servers that refuse to run as root must still be able to read their programs.
CACHE = Path("/var/cache" if IS_ROOT else Path.home() / ".cache") / "cdc_engine-tests"


@contextmanager
def one_installer(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def apt_install(*packages):
    if not shutil.which("apt-get"):
        raise RuntimeError(f"Install {', '.join(packages)}, or set the CDC_TEST_* variables.")
    apt = [*([] if IS_ROOT else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    with one_installer("apt"):
        subprocess.run([*apt, "update", "-qq"], check=True)
        subprocess.run([*apt, "install", "-qqy", "--no-install-recommends", *packages], check=True)


def debian_program(program, package):
    def find():
        return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")

    if not find():
        apt_install(package)
    return Path(find())


def conda_programs(spec, *programs):
    """The `bin` folder of a conda-forge package.

    Where the package has no build for this processor, the x86-64 one is installed, and each of
    `programs` is replaced by a script that runs it under qemu.
    """
    prefix = CACHE / spec.replace("=", "-")
    with one_installer(prefix.name):
        if not (prefix / "ready").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            if not _conda_create(prefix, spec, check=platform.machine() == "x86_64"):
                _conda_create(prefix, spec, "--platform", "linux-64", check=True)
                for program in programs:
                    _emulate(prefix / "bin" / program)
                (prefix / "emulated").touch()
            (prefix / "ready").touch()
    return prefix / "bin"


def is_emulated(folder):
    return (folder.parent / "emulated").exists()


def _conda_create(prefix, spec, *options, check):
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if not conda:
        raise RuntimeError(f"{spec} comes from conda-forge: install micromamba, mamba or conda.")
    command = [conda, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    environment = {**os.environ, "CONDA_OVERRIDE_GLIBC": platform.libc_ver()[1]}
    done = subprocess.run([*command, *options, spec], env=environment, capture_output=True)
    if done.returncode and check:
        raise RuntimeError(f"Could not install {spec}:\n{done.stderr.decode()}")
    return not done.returncode


def _emulate(program):
    libraries = Path("/usr/x86_64-linux-gnu")
    if not (shutil.which("qemu-x86_64") and libraries.exists()):
        apt_install("qemu-user", "libc6-amd64-cross")
    real = shlex.quote(str(program.rename(f"{program}.x86-64")))
    program.write_text(f'#!/bin/sh\nexec qemu-x86_64 -L {libraries} -cpu max -0 "$0" {real} "$@"\n')
    program.chmod(0o755)
