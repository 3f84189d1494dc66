"""A stand-in for Slurm's `sbatch`, which takes a job if it has a task for each rank of its mesh."""

from pathlib import Path

sbatch = Path("build/bin/sbatch")
sbatch.write_text("""#!/bin/sh -e
nodes=$(sed -n 's/^#SBATCH --nodes=//p' "$1")
tasks=$(sed -n 's/^#SBATCH --ntasks-per-node=//p' "$1")
ppl check "$2" | grep "for $((nodes * tasks)) ranks"
""")
sbatch.chmod(0o755)
