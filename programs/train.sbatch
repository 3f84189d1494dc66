#!/usr/bin/env bash
# Trains on a Slurm cluster, with one process for each GPU. Build first (`./ppl --version`), and
# submit it from the checkout, which every node must see:
#
#   sbatch programs/train.sbatch PROGRAM.ppl [OPTION...]
#
# The mesh must have as many ranks as there are tasks: here, 16. Ten minutes before the time is up,
# a program with `checkpoint.dir` saves, and the job goes back into the queue to resume.
# A rank needs a core for itself, and one for each of its up to 8 links to other nodes.
#
#SBATCH --job-name=ppl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --output=ppl-%j.out
#SBATCH --open-mode=append

set -euo pipefail
program=${1:?usage: sbatch programs/train.sbatch PROGRAM.ppl [OPTION...]}
folder=ppl-$SLURM_JOB_ID
mkdir -p "$folder"

# The ranks meet in the folder, so Slurm needs no MPI plug-in. For CPUs, give srun `--mpi=pmix`, and
# ppl `--device cpu` and no `--rendezvous`.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${PPL:-build/bin/ppl}" run "$program" \
  --device cuda --rendezvous "$folder" --log "$folder/log.jsonl" "${@:2}" &
run=$!

# The warning comes to this script, and srun passes it on to the ranks.
warned=false
trap 'warned=true; trap "" USR1; kill -USR1 "$run"' USR1
# Slurm sends SIGTERM to the ranks too. The job must last until they have saved.
trap '' TERM

status=0
wait "$run" || status=$?
if $warned; then
  # The warning cut that wait short. A run that fails, or can't save, ends the script here.
  wait "$run"
  scontrol requeue "$SLURM_JOB_ID"
  exit
fi
exit "$status"
