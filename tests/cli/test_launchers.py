"""Devices, timeouts and launchers, as far as they can be shown with neither a GPU nor MPI."""

import os
import re
import signal
import subprocess
import time
import unittest

from harness import PPL, ROOT
from launching import RUN, Launching, wait_until

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def torchrun(rank, ranks, on_node=None):
    numbers = {"RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": on_node or ranks}
    return {name: str(number) for name, number in (numbers | {"LOCAL_RANK": rank}).items()}


class Devices(Launching):
    def test_cuda_says_what_is_missing(self):
        for verb in ("run", "plan", "check", "test"):
            with self.subTest(verb):
                _, errors = self.finish(
                    self.start(PPL, verb, "p.ppl", "--device=cuda", **NO_GPU), 1
                )
                self.assertRegex(errors, r"^error: there is no GPU to use: .*(driver|toolkit)")

    def test_without_a_gpu_the_default_is_the_cpu(self):
        output, errors = self.finish(self.start(PPL, "run", "p.ppl", **NO_GPU))
        self.assertRegex(output, r"threads? a rank")
        self.assertEqual(errors, "")

    def test_the_command_needs_no_library_of_cuda_or_mpi(self):
        names = re.findall(r"^\s*(\S+)", subprocess.check_output(["ldd", PPL], text=True), re.M)
        self.assertIn("libc.so.6", names)
        self.assertEqual([name for name in names if re.match("lib(cu|nccl|nv|mpi)", name)], [])


class Timeouts(Launching):
    def test_wrong_usage(self):
        for seconds in ("0", "-1", "nan", "soon"):
            self.assertIn("above 0", self.fails(*RUN[1:], f"--timeout={seconds}", status=2))

    def test_threads_are_watched_too(self):
        # Its jobs are slow, but its memory is small, since taking that is watched too.
        slow = "model=llama(layers=3, dim=2, heads=1, ffn=2, vocab=4)"
        options = ["--set", slow, "--set=data.seq_len=786432", "--set=train.micro_batch=1"]
        options += ["--set=train.global_batch=1"]
        errors = self.fails(*RUN[1:], *options, "--threads=1", "--timeout=2")
        self.assertRegex(errors, r"rank 0 waited 2 s for its own job 0F0 to end\n")
        self.assertIn("rank 2 waited 2 s for 1F0 from rank 1\n", errors)

    def test_a_step_that_advances_or_is_suspended_may_outlast_the_timeout(self):
        long_step = ["--set=train.global_batch=32000", "--set=data.seq_len=256", "--set=mesh.pp=1"]
        model = "model=llama(layers=2, dim=16, heads=2, ffn=16, vocab=256)"
        run = self.start(*RUN, *long_step, "--set", model, "--threads=1", "--timeout=1")
        self.assertIn("parameters", run.stdout.readline())
        time.sleep(0.3)
        run.send_signal(signal.SIGSTOP)
        time.sleep(1.3)
        run.send_signal(signal.SIGCONT)
        with self.assertRaises(subprocess.TimeoutExpired):
            run.wait(timeout=1.5)

    def test_a_rank_that_never_starts(self):
        runs = [
            self.start(*RUN, "--timeout=0.5", f"--rendezvous=for{rank}", **torchrun(rank, 2))
            for rank in (0, 1)
        ]
        for rank, run in enumerate(runs):
            self.assertIn(
                f"rank {rank} waited 0.5 s for a greeting from rank {1 - rank} in for{rank}\n",
                self.finish(run, status=1)[1],
            )


class Launchers(Launching):
    def errors_of_all(self, environments, *options):
        runs = [self.start(*RUN, *options, **environment) for environment in environments]
        return [self.finish(run, status=1)[1] for run in runs]

    def test_torchrun_cant_link_cpus(self):
        for options in ([], ["--rendezvous=meet/here"]):
            first, *others = self.errors_of_all([torchrun(rank, 3) for rank in range(3)], *options)
            self.assertIn("on CPUs talk through MPI, but torchrun doesn't offer that", first)
            self.assertEqual(others, ["", ""])
        self.assertEqual(list((self.folder / "meet/here").iterdir()), [])

    def test_srun_needs_pmix_for_cpus(self):
        step = {"SLURM_STEP_NODELIST": "n1", "SLURM_NTASKS": "2"}
        ranks = [step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
        self.assertIn("`--mpi=pmix`", self.errors_of_all(ranks)[0])

    def test_a_command_typed_at_sruns_terminal_is_alone(self):
        step = {"SLURM_STEP_NODELIST": "n1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}
        step |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_TASK_PID": str(os.getpid())}
        # A shell gives each command its own process group, and a script doesn't.
        self.finish(self.start("setsid", "--wait", *RUN, "--timeout=5", **step))
        errors = self.errors_of_all([step], "--timeout=0.1")[0]
        self.assertIn("for a greeting from rank 1", errors)

    def test_torchrun_and_srun_may_number_the_nodes_differently(self):
        for agent in ({"TORCHELASTIC_RUN_ID": "run"}, {}):
            step = {"SLURM_STEP_NODELIST": "n[1-3]", "SLURM_NTASKS": "3", "SLURM_LOCALID": "0"}
            ranks = [
                step
                | agent
                | torchrun(rank, 3, on_node=1)
                | {"SLURM_PROCID": task, "PMIX_RANK": task}
                for rank, task in enumerate("021")
            ]
            # Only ranks that have met can find that out.
            errors = self.errors_of_all(ranks, "--rendezvous=meet", "--timeout=20")
            self.assertIn("processes on CPUs talk through MPI", errors[0])

    def test_several_nodes_need_a_place_to_meet(self):
        self.assertIn("`--rendezvous DIR`", self.errors_of_all([torchrun(0, 3, on_node=1)])[0])

    def test_a_rendezvous_that_cant_be_used(self):
        self.assertIn("this one is alone", self.fails(*RUN[1:], "--rendezvous=here"))
        errors = self.errors_of_all([torchrun(0, 3)], "--rendezvous=p.ppl/below")
        self.assertIn("can't make the folder p.ppl/below", errors[0])

    def test_one_process_is_one_rank(self):
        self.assertIn("torchrun started 1 process\n", self.errors_of_all([torchrun(0, 1)])[0])
        self.finish(self.start(*RUN, "--set=mesh.pp=1", "--log=one.jsonl", **torchrun(0, 1)))
        self.assert_bits_of_threads("one.jsonl")


class BatchScript(Launching):
    def submit(self, *options, srun='exec "$@"', **variables):
        """Runs it with stand-ins for Slurm's commands."""
        self.write(
            "bin/srun", f'#!/bin/sh\nwhile [ "${{1#--}}" != "$1" ]; do shift; done\n{srun}\n'
        )
        self.write("bin/scontrol", '#!/bin/sh\necho "$@" >scontrol.txt\n')
        for command in (self.folder / "bin").iterdir():
            command.chmod(0o755)
        job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4", "PPL": PPL}
        job["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
        return self.start(ROOT / "programs/train.sbatch", "p.ppl", *options, **job, **variables)

    def submit_for_a_cpu(self, *options):
        on_cpu = 'exec "$1" "$2" "$3" --device cpu $(shift 7; echo "$@")'
        return self.submit(*options, srun=on_cpu)

    def test_it_gives_options_that_ppl_takes(self):
        run = self.submit(**torchrun(0, 1), **NO_GPU)
        self.assertIn("there is no GPU to use", self.finish(run, status=1)[1])
        self.assertFalse((self.folder / "scontrol.txt").exists())

    def test_it_requeues_only_a_run_that_was_warned_and_has_saved(self):
        requeued, log = self.folder / "scontrol.txt", self.folder / "ppl-7/log.jsonl"
        saving = '--set=checkpoint.dir="saved"'
        self.finish(self.submit_for_a_cpu(saving, "--set=train.steps=1"))
        self.assertFalse(requeued.exists())
        for options, status in (([], 128 + signal.SIGUSR1), ([saving], 0)):
            log.unlink()
            run = self.submit_for_a_cpu(*options, "--set=train.steps=1000000")
            wait_until(lambda: log.exists() and log.stat().st_size > 0)
            run.send_signal(signal.SIGUSR1)
            output = self.finish(run, status)[0]
            self.assertEqual(requeued.exists(), status == 0)
        self.assertIn("the same command resumes", output)
        self.assertEqual(requeued.read_text(), "requeue 7\n")


if __name__ == "__main__":
    unittest.main()
