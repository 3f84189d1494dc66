"""`ppl run --trace`."""

import itertools
import resource
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import NO_GPU, PATIENCE_SECONDS, PPL
from launching import RUN, TWO_NODES, Launching, wait_until
from traces import Trace

TRACED = [*RUN[2:], "--trace", "t.json"]
TINY = ["--set", "data.seq_len=4", "--set", "train.global_batch=2", "--threads", "1"]

needs_mpi = unittest.skipUnless(
    shutil.which("ompi_info") and list(Path(PPL).parents[1].glob("lib*/**/libppl_mpi.so")),
    "it needs the MPI module and Open MPI",
)


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


class Traces(Launching):
    def read(self):
        return Trace((self.folder / "t.json").read_bytes().decode())

    def trace(self, *options, warning=None):
        self.succeeds("run", *TRACED, *options, warning=warning)
        return self.read()

    def assert_follows_the_plan(self, trace, *options):
        ranks = self.plan(*RUN[2:], *options)["ranks"]
        self.assertEqual(trace.steps(), [1, 2, 3, 4])
        for (rank, planned), step in itertools.product(enumerate(ranks), trace.steps()):
            self.assertEqual(trace.jobs(rank, step), planned["jobs"])
            self.assertEqual(trace.of_rank(rank, step)[-1].name, "update")
            if step in trace.steps("predicted"):
                self.assertEqual(trace.jobs(rank, step, "predicted"), planned["jobs"])
        stages = 1 + max(int(job.split("F")[0]) for r in ranks for job in r["jobs"] if "F" in job)
        self.assertEqual(len(trace.arrows), 4 * 4 * 2 * (stages - 1))
        for source, reader in trace.arrows:
            self.assertLess(source.end, reader.start)
            self.assertEqual(abs(source.args["stage"] - reader.args["stage"]), 1)
            self.assertEqual(source.args["microbatch"], reader.args["microbatch"])

    def test_it_has_each_job_as_planned_and_changes_no_bit(self):
        split = settings("pipeline.chunks=2", "pipeline.split_backward=true")
        self.write(
            "p.ppl", (self.folder / "p.ppl").read_text() + "recompute { each decoder_layer }"
        )
        trace = self.trace("--log", "traced.jsonl", *split)
        self.assert_follows_the_plan(trace, *split)
        self.assert_bits_of_threads("traced.jsonl", *split)

    def test_its_times_are_those_of_the_run_and_of_the_plan(self):
        log = self.train(*TRACED)
        trace = self.read()
        for line, step in zip(log, trace.tracks["measured", "steps"], strict=True):
            self.assertLess(0, step.end - step.start)
            self.assertLess(step.end - step.start, 1e9 * line["seconds"])
        plan = self.plan(*RUN[2:])
        first = trace.tracks["predicted", "steps"][0]
        self.assertEqual(first.start, 0)
        self.assertAlmostEqual(first.end, 1e9 * plan["step_seconds"], delta=2)
        for rank, planned in enumerate(plan["ranks"]):
            held = [
                e["args"]["bytes"] for e in trace.counters if e["name"] == f"rank {rank} memory"
            ]
            self.assertLess(planned["memory"]["weights"], min(held))
            self.assertLessEqual(max(held), planned["memory"]["peak"])

    def test_a_slow_prediction_skips_the_steps_that_it_would_cover(self):
        slow = "cluster.device=a100 + {fp32_flops: 1e6}"
        trace = self.trace(*settings(slow), warning=NO_GPU)
        self.assertEqual((trace.steps(), trace.steps("predicted")), ([1, 2, 3, 4], [1]))

    def test_messages_and_collectives_have_tracks_of_their_own(self):
        trace = self.trace(*settings("mesh.pp=2", "mesh.tp=2", "mesh.dp=2", "mesh.zero=1"))
        sent, received = trace.links("rank 1: to rank 5"), trace.links("rank 5: from rank 1")
        self.assertEqual([s.args["bytes"] for s in sent], [s.args["bytes"] for s in received])
        self.assertEqual(sent[0].args["bytes"], 2 * 64 * 24 * 4)
        self.assertIn("all_reduce", {s.name for s in trace.links("rank 7: tp")})
        replicas = [s.name for s in trace.links("rank 7: dp")]
        self.assertEqual(set(replicas), {"all_gather", "reduce_scatter", "all_reduce"})
        self.assertEqual(replicas.count("all_reduce"), len(trace.steps()))  # A step's totals.
        self.assertIn("wait for all_reduce", {s.name for s in trace.of_rank(7, 2)})

    def test_a_large_mesh_is_shown_by_one_rank_of_each_place(self):
        mesh = settings("mesh.pp=2", "mesh.dp=33", "train.global_batch=66", "train.steps=1")
        tracks = self.trace(*TINY[:2], *mesh).tracks
        self.assertEqual(
            {name for group, name in tracks if group == "measured"},
            {"steps", "rank 0 (pp 0, dp 0, tp 0)", "rank 33 (pp 1, dp 0, tp 0)"},
        )

    def test_a_long_run_is_traced_at_its_start(self):
        longer = [*TINY, *settings("train.steps=25")]
        self.assertEqual(self.trace(*longer).steps(), list(range(1, 21)))
        self.assertEqual(self.trace(*longer, "--trace-steps", 23).steps(), list(range(1, 24)))

    def test_a_resumed_run_is_traced_from_where_it_resumes(self):
        saving = [*TINY, *settings('checkpoint.dir="saved"')]
        self.succeeds("run", *RUN[2:], *saving)
        self.assertEqual(self.trace(*saving, *settings("train.steps=6")).steps(), [5, 6])

    def test_evaluations_and_skipped_steps_are_left_out(self):
        gaps = settings("data.validation=random_tokens()", "train.eval_every=1", "train.skip=[2]")
        trace = self.trace(*TINY, *gaps)
        self.assertEqual(trace.steps(), [1, 3, 4])
        self.assertEqual([trace.jobs(2, step) for step in (1, 3, 4)], [["2F0", "2B0"]] * 3)

    def test_it_is_whole_after_a_kill(self):
        endless = [*TINY, *settings("train.steps=1000000"), "--log", "log.jsonl"]
        process = self.start(PPL, "run", *TRACED, "--trace-steps", 3, *endless)
        log = self.folder / "log.jsonl"
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 3)
        process.kill()
        process.communicate()
        self.assertEqual(self.read().steps(), [1, 2, 3])

    def test_it_is_whole_after_a_failed_step(self):
        rate = "train.optimizer=adamw(lr = fn(step) = if step == 2 then 1e30 else 0.01)"
        self.assertIn("step 3", self.fails("run", *TRACED, *settings(rate)))
        self.assertEqual(self.read().steps(), [1, 2])

    def test_a_full_disk_is_an_error_that_keeps_the_earlier_steps(self):
        self.trace()
        room = (self.folder / "t.json").stat().st_size * 2 // 3
        result = subprocess.run(
            [PPL, "run", *TRACED],
            cwd=self.folder,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("can't write the trace t.json: File too large", result.stderr)
        self.assertIn(self.read().steps(), ([1], [1, 2], [1, 2, 3]))

    def test_it_may_go_to_a_pipe(self):
        piped = self.start("bash", "-c", '"$@" --trace >(cat >t.json) && wait $!', "bash", *RUN)
        self.finish(piped)
        self.assertEqual(self.read().steps(), [1, 2, 3, 4])

    def test_the_name_of_the_program_stays_text(self):
        name = self.write('"a\\b"\n</script>&\udcff.ppl', (self.folder / "p.ppl").read_text())
        self.succeeds("run", name, *TRACED[1:], *TINY)
        self.assertEqual(
            self.read().document["otherData"]["program"], '"a\\b"\\u{a}</script>&\ufffd.ppl'
        )

    def test_a_file_that_it_must_not_or_cannot_write_is_refused(self):
        program = (self.folder / "p.ppl").read_text()
        self.assertIn("overwrite", self.fails(*RUN[1:], "--trace", "./p.ppl"))
        self.assertEqual((self.folder / "p.ppl").read_text(), program)
        self.assertIn("t.json", self.fails("run", *TRACED, "--log", "./t.json"))
        self.assertIn("no/t.json: No such file", self.fails(*RUN[1:], "--trace", "no/t.json"))
        self.assertIn("--trace", self.fails(*RUN[1:], "--trace-steps", 2, status=2))
        self.assertIn("--trace-steps", self.fails("run", *TRACED, "--trace-steps", 0, status=2))

    @needs_mpi
    def test_processes_write_one_trace(self):
        self.finish(self.start("mpirun", "-n", 3, PPL, "run", *TRACED, "--log", "traced.jsonl"))
        self.assert_follows_the_plan(self.read())
        self.assert_bits_of_threads("traced.jsonl")

    @needs_mpi
    def test_the_clocks_of_two_nodes_are_aligned(self):
        # Rank 2 is alone on the second node, whose clock is a day ahead.
        shifted = 'unshare --time --monotonic $((OMPI_COMM_WORLD_RANK / 2 * 86400)) --fork "$@"'
        if subprocess.run(["sh", "-c", shifted, "sh", "true"], capture_output=True).returncode != 0:
            self.skipTest("it needs time namespaces")
        rank = ["sh", "-c", shifted, "sh", PPL, "run", *TRACED]
        run = self.start(TWO_NODES, "-n", 3, *rank)
        output, errors = run.communicate(timeout=PATIENCE_SECONDS)
        if run.returncode == 77:
            self.skipTest(output.strip())
        self.assertEqual(run.returncode, 0, output + errors)
        trace = self.read()
        self.assertEqual(len(trace.jobs(2, 4)), 8)
        self.assertLess(trace.tracks["measured", "steps"][-1].end, 1e9 * PATIENCE_SECONDS)


if __name__ == "__main__":
    unittest.main()
