"""Sets up .venv and runs the main job or the tests. It needs only the Python that .python-version names.

python bootstrap.py run [OPTIONS]     the main job; options go to `harness compare`
python bootstrap.py test [OPTIONS]    every check; options go to tox
python bootstrap.py install ARGS      `pip install ARGS`, with the CPU build of PyTorch (tox uses this)
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()
CONSTRAINTS = ROOT / "constraints.txt"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def pip(python: "Path | str", *arguments: str, check: bool = True) -> bool:
    command = [str(python), "-m", "pip", "install", "--quiet", "--constraint", str(CONSTRAINTS), *arguments]
    return subprocess.run(command, check=check, capture_output=not check).returncode == 0


def install_with_torch(python: "Path | str", *arguments: str) -> None:
    """PyPI's PyTorch for Linux is a CUDA build of several gigabytes, so the CPU build is tried first."""
    wanted = re.findall(r"^torch==\S+", CONSTRAINTS.read_text(), re.MULTILINE)[0] + "+cpu"
    sources: tuple[list[str], ...] = ([], ["--index-url", CPU_INDEX, "--retries", "1"])
    if not any(pip(python, "--no-deps", wanted, *source, check=False) for source in sources):
        print("No CPU build of PyTorch is to be had; taking the default one.", file=sys.stderr)
    pip(python, *arguments)


def main(command: str = "", *options: str) -> int:
    if command == "install":
        install_with_torch(sys.executable, *options)
        return 0
    python = sys.executable if sys.version.startswith(f"{VERSION}.") else shutil.which(f"python{VERSION}")
    if command not in ("run", "test") or python is None:
        print(__doc__, file=sys.stderr)
        return 2
    print(f"Setting up {ENVIRONMENT}", file=sys.stderr)
    if not PYTHON.exists():
        subprocess.run([python, "-m", "venv", ENVIRONMENT], check=True)
    if command == "run":
        install_with_torch(PYTHON, "--editable", str(ROOT))
        return subprocess.call([PYTHON, "-m", "harness", "compare", "--tune", *options])
    pip(PYTHON, "tox")
    return subprocess.call([PYTHON, "-m", "tox", *options], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
