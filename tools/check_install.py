"""Builds the sdist and the wheel, checks what they hold, and installs and uses the package as a newcomer would.

Each way of installing gets a new virtual environment with no extras, an empty folder, and a PATH with no C compiler.
It needs a git clone. The git URL installs the last commit; the other ways install the working tree.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git")


def run(*command, **options):
    """The command's output. If it fails, so does this script."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}\nFailed with status {done.returncode}: {' '.join(map(str, command))}")
    return done.stdout


def project_files():
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    return {name for name in names if (ROOT / name).is_file()}


def build(files, folder):
    """From a copy, so that nothing left by an earlier build gets in. The wheel is built from the sdist."""
    for name in files:
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, folder / "source" / name)
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", folder / "source", cwd=folder)
    (wheel,), (sdist,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
    return wheel, sdist


def check_contents(files, wheel, sdist):
    with zipfile.ZipFile(wheel) as archive:
        names = {re.sub(r"^[^/]*\.dist-info/", "", name) for name in archive.namelist()}
    package = {
        name.removeprefix("src/") for name in files if name.startswith("src/") and name.endswith((".py", ".pyi"))
    }
    metadata = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "top_level.txt", "licenses/LICENSE"}
    _expect(wheel, names, package | metadata | {"lanewise/py.typed"})
    with tarfile.open(sdist) as archive:
        names = {each.name.partition("/")[2] for each in archive if each.isfile() and ".egg-info/" not in each.name}
    _expect(sdist, names, files - {".gitignore"} | {"PKG-INFO", "setup.cfg"})
    run(sys.executable, "-m", "twine", "check", "--strict", wheel, sdist)


def _expect(archive, found, expected):
    if found != expected:
        sys.exit(f"{archive.name} lacks {sorted(expected - found)}, and should not hold {sorted(found - expected)}.")
    print(f"{archive.name}: {len(found)} files, {archive.stat().st_size // 1024} KiB", flush=True)


def lowest_dependencies():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [each.partition(",")[0].replace(">=", "==") for each in declared]


def install_and_use(requirements, python, folder):
    tools, empty, programs = folder / "tools", folder / "empty", folder / "venv" / "bin"
    tools.mkdir(parents=True)
    empty.mkdir()
    run(python, "-m", "venv", programs.parent)
    (tools / "git").symlink_to(shutil.which("git"))
    unwanted = re.compile(r"PYTHON.*|LANEWISE_.*|VIRTUAL_ENV|CC|CXX")
    environment = {name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)}
    environment |= {"PATH": f"{programs}{os.pathsep}{tools}", "LANEWISE_CACHE_DIR": str(folder / "cache")}
    example = folder / "example.py"
    example.write_text(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], "utf-8")

    def use(*command):
        return run(*command, cwd=empty, env=environment)

    use("python", "-m", "pip", "install", *requirements)
    use("python", "-m", "pip", "check")
    use("lanewise", "--help")
    use("lanewise", "demo")
    use("python", "-m", "lanewise", "devices")
    use("python", example)
    if left := list(empty.iterdir()):
        sys.exit(f"These were left in the working folder: {left}")
    return " ".join(
        [use("python", "--version").strip(), *use("python", "-m", "pip", "list", "--format=freeze").split()]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"any of {', '.join(WAYS)}; all by default")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--lowest", action="store_true", help="install the lowest declared version of each dependency")
    options = parser.parse_args()
    if set(options.ways) - set(WAYS):
        parser.error(f"the ways are {', '.join(WAYS)}")
    if not shutil.which(options.python):
        parser.error(f"there is no interpreter {options.python}")
    with tempfile.TemporaryDirectory(prefix="lanewise-install-") as scratch:
        files, folder = project_files(), Path(scratch)
        wheel, sdist = build(files, folder)
        check_contents(files, wheel, sdist)
        sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}
        for way in dict.fromkeys(options.ways or WAYS):
            requirements = [sources[way], *(lowest_dependencies() if options.lowest else [])]
            print(f"{way} works: {install_and_use(requirements, options.python, folder / way)}", flush=True)


if __name__ == "__main__":
    main()
