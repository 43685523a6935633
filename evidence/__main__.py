"""Rewrite one section of docs/evidence-tables.md from its command.

python -m evidence SECTION [the command's options]
"""

import platform
import re
import subprocess
import sys
from pathlib import Path

import riskcompare as rc

TABLES_PATH = Path(__file__).parents[1] / "docs" / "evidence-tables.md"
BENCHMARKS = ("models", "peers", "penalised", "screening", "sweep")


def write_section(section, options, output):
    """Replace the section's tables, under a line with the command and the versions. Options with paths are omitted."""
    command = re.sub(r" --(python313|rscript|csv)[ =]\S+", "", " ".join(["python -m evidence", section, *options]))
    python_version = ".".join(platform.python_version_tuple()[:2])
    text = f"`{command}`, with riskcompare {rc.__version__} on Python {python_version}.\n\n{output.strip()}"
    pattern = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    TABLES_PATH.write_text(pattern.sub(lambda m: f"{m[1]}\n{text}\n\n{m[2]}", TABLES_PATH.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    section, *options = sys.argv[1:]
    if f"<!-- {section} -->" not in TABLES_PATH.read_text("utf-8"):
        sys.exit(f"{TABLES_PATH.name} has no section {section!r}.")
    module = [f"evidence.benchmarks.{section}"] if section in BENCHMARKS else ["evidence.simulations", section]
    process = subprocess.run([sys.executable, "-m", *module, *options], stdout=subprocess.PIPE, text=True, check=True)
    write_section(section, options, process.stdout)
