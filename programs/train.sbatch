#!/usr/bin/env bash
# Trains on a Slurm cluster, with one process for each GPU. Build first (`./ppl --version`), and
# submit it from the checkout, which every node must see:
#
#   sbatch programs/train.sbatch PROGRAM.ppl [OPTION...]
#
# The mesh must have as many ranks as there are tasks: here, 16.
#
#SBATCH --job-name=ppl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --output=ppl-%j.out

set -euo pipefail
program=${1:?usage: sbatch programs/train.sbatch PROGRAM.ppl [OPTION...]}
folder=ppl-$SLURM_JOB_ID
mkdir -p "$folder"

# The ranks meet in the folder, so Slurm needs no MPI plug-in. For CPUs, give srun `--mpi=pmix`, and
# ppl `--device cpu` and no `--rendezvous`.
exec srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${PPL:-build/bin/ppl}" run "$program" \
  --device cuda --rendezvous "$folder" --log "$folder/log.jsonl" "${@:2}"
