"""Run the CPU backend's conformance and the runtime's tests on Arm Linux under QEMU, or on Windows under Wine.

The host is x86-64 Debian 12, and Windows also needs micromamba. The emulator, a Python and its packages are unpacked
into .emulated/. Nothing is installed on the host, and root is not needed.

    python tools/emulate.py arm                                    # everything, which takes hours
    python tools/emulate.py windows --ops softmax matmul --tests tests/runtime/test_cache.py -k damaged
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = "3.11"
"""Debian 12's."""
TESTS = ("tests/test_platform.py", "tests/runtime", "tests/backends/cpu")
FOR_TESTS = ("pytest>=8", "pytest-timeout", "cloudpickle", "mpmath>=1.3", "scipy>=1.13")


def run(*command, **options):
    """The command's output. If it fails, so does this script."""
    if not shutil.which(command[0]):
        sys.exit(f"This needs {command[0]}, which is not on the PATH.")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}\nFailed with status {done.returncode}: {shlex.join(map(str, command))}")
    return done.stdout


def unpack_debian(folder, architecture, *packages):
    """Put packages under `folder`/`architecture`, with what they need. For amd64, less what the host has.

    apt uses the host's sources, but lists and a cache of its own, so dpkg never hears of another architecture.
    """
    apt = folder / "apt"
    for name in ("lists", "archives"):
        (apt / name / "partial").mkdir(parents=True, exist_ok=True)
    settings = {
        "Dir::State::lists": apt / "lists",
        "Dir::Cache": apt,
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Debug::NoLocking": "true",
    }
    if architecture != "amd64":
        (apt / "status").touch()
        settings["Dir::State::status"] = apt / "status"
    # The host's hooks would act on the host's own lists and cache.
    hooks = "".join(f"#clear APT::Update::{name};\n" for name in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))
    (apt / "apt.conf").write_text(hooks + "".join(f'{name} "{value}";\n' for name, value in settings.items()))
    apt_get = "apt-get", "-c", apt / "apt.conf", "-qq"
    run(*apt_get, "update")
    run(*apt_get, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
    for package in apt.glob("archives/*.deb"):
        run("dpkg-deb", "-x", package, folder / architecture)
    shutil.rmtree(apt)


class Arm:
    platforms = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
    requirements = ()

    def __init__(self, folder):
        self.folder, self.python = folder, [folder / "python"]
        self.site = folder / "arm64/usr/lib/python3/dist-packages"
        self.environment = {}

    def set_up(self):
        unpack_debian(self.folder, "amd64", "qemu-user-static")
        unpack_debian(self.folder, "arm64", f"python{PYTHON}", "libstdc++6")
        # Without binfmt the host cannot start an Arm program, so this script is what `sys.executable` names.
        root, (script,) = self.folder / "arm64", self.python
        qemu = self.folder / "amd64/usr/bin/qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", root, "-0", script
        command = *qemu, "-E", f"PYTHONHOME={root}/usr", root / f"usr/bin/python{PYTHON}"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)

    def path(self, path):
        return str(path)


class Windows:
    platforms = ("win_amd64",)
    # pip reads markers for the host, and so misses colorama. Later releases of Typer do not load under Wine 8.
    requirements = ("colorama", "typer==0.16.*")

    def __init__(self, folder):
        self.folder, self._root, self._home = folder, folder / "amd64", folder / "python"
        self.python = [self._root / "usr/lib/wine/wine64", self._home / "python.exe"]
        self.site = self._home / "Lib/site-packages"
        self.environment = {
            "LD_LIBRARY_PATH": f"{self._root}/usr/lib/x86_64-linux-gnu:{self._root}/lib/x86_64-linux-gnu",
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            # No downloads, menu entries or debugger. NumPy needs Microsoft's ucrtbase, which Python's folder has.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
            "WINEPATH": self.path(self._home / "Library/bin"),
        }

    def set_up(self):
        unpack_debian(self.folder, "amd64", "wine64", "libwine", "libz-mingw-w64")
        programs = self._root / "usr/lib/wine"
        (programs / "wineserver64").replace(
            programs / "wineserver"
        )  # That was a script, which looks in the host's /usr.
        # libwine's install script would do this.
        libraries = self._root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows"
        shutil.copy(self._root / "usr/x86_64-w64-mingw32/lib/zlib1.dll", libraries)
        create = "micromamba", "create", "--yes", "--root-prefix", self.folder / "conda", "--prefix", self._home
        run(*create, "--platform", "win-64", "--override-channels", "--channel", "conda-forge", f"python={PYTHON}")

    def path(self, path):
        return "Z:" + str(path).replace("/", "\\")


MACHINES = {"arm": Arm, "windows": Windows}


def prepare(machine):
    """Set up whatever is missing or out of date."""
    system, packages = machine.folder / "has-system", machine.folder / "has-packages"
    if not system.exists() or system.read_text() != str(ROOT):  # Some of its files hold their own paths.
        print(f"Setting up {machine.folder}", flush=True)
        shutil.rmtree(machine.folder, ignore_errors=True)
        machine.set_up()
        system.write_text(str(ROOT))
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    wanted, target = [*declared, *FOR_TESTS, *machine.requirements], machine.folder / "packages"
    if not packages.exists() or packages.read_text().split("\n") != wanted:
        print(f"Installing {' '.join(wanted)}", flush=True)
        shutil.rmtree(target, ignore_errors=True)
        options = "--target", target, "--python-version", PYTHON, "--only-binary=:all:", "--no-compile"
        run(sys.executable, "-m", "pip", "install", *options, *(f"--platform={x}" for x in machine.platforms), *wanted)
        machine.site.mkdir(parents=True, exist_ok=True)
        (machine.site / "lanewise.pth").write_text(f"{machine.path(target)}\n{machine.path(ROOT / 'src')}\n", "utf-8")
        packages.write_text("\n".join(wanted))


def run_python(machine, *arguments):
    """Whether the machine's Python succeeded. Under Wine, its standard streams must be pipes."""
    print(f"$ python {shlex.join(arguments)}", flush=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment |= machine.environment | {"PYTHONUNBUFFERED": "1"}
    environment["LANEWISE_CACHE_DIR"] = machine.path(machine.folder / "cache")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*machine.python, *arguments], cwd=ROOT, env=environment, **pipes) as process:
        process.stdin.close()
        while data := process.stdout.read1():
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
    return not process.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("machine", choices=MACHINES)
    parser.add_argument("--ops", nargs="+", metavar="OP", help="run conformance for these ids, last names or globs")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, help="run pytest with all the arguments that follow")
    options = parser.parse_args()
    if options.ops is None and options.tests is None:
        options.ops, options.tests = ["*"], []
    machine = MACHINES[options.machine](ROOT / ".emulated" / options.machine)
    prepare(machine)
    passed = True
    if options.ops:
        passed &= run_python(machine, "-m", "lanewise", "conform", "--backend", "cpu", *options.ops)
    if options.tests is not None:
        pytest = "-m", "pytest", "-q", "-p", "no:cacheprovider", "--cases", "sample", "-m", "not gpu and not webgpu"
        passed &= run_python(machine, *pytest, "-o", f"testpaths={' '.join(TESTS)}", *options.tests)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
