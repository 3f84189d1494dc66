"""Ranks that are processes under mpirun."""

import unittest
from pathlib import Path

from harness import PPL
from launching import RUN, Launching, require_open_mpi, unlike

# Without this, mpirun takes two seconds to end a failed run.
HASTY = ["mpirun", "--mca", "odls_base_sigkill_timeout", "0"]


class Mpirun(Launching):
    def refusal(self, *arguments):
        """The one error of a run that takes no step."""
        output, errors = self.finish(self.start(*HASTY, *arguments), status=1)
        self.assertEqual(output.count("grad norm"), 0)
        self.assertEqual(errors.count("error: "), 1, errors)
        return errors

    def differing(self, first, second):
        command = [*RUN, "--set=mesh.pp=2", "--log=log.jsonl"]
        errors = self.refusal(*unlike([*command, *first], [*command, *second]))
        self.assertFalse((self.folder / "log.jsonl").exists())
        return errors

    def test_the_transport(self):
        tests = Path(PPL).with_name("runtime_tests")
        output, _ = self.finish(self.start("mpirun", "-n", 4, tests, "[mpi]"))
        self.assertEqual(output.count("All tests passed"), 4)

    def test_processes_give_the_bits_of_threads_and_one_of_them_speaks(self):
        for ranks, *settings in (
            (1,),
            (2, "pipeline.chunks=2", "pipeline.split_backward=true", "train.precision=bf16"),
            (3, "pipeline.chunks=2", "pipeline.schedule=zb_v"),
        ):
            with self.subTest(ranks):
                options = [f"--set={setting}" for setting in (f"mesh.pp={ranks}", *settings)]
                # A log for each rank, to see which of them write one.
                script = 'exec "$@" --log "$OMPI_COMM_WORLD_RANK.jsonl"'
                run = self.start("mpirun", "-n", ranks, "sh", "-c", script, "sh", *RUN, *options)
                output, _ = self.finish(run)
                self.assertEqual((output.count("parameters"), output.count("grad norm")), (1, 4))
                self.assertNotIn("\x1b", output)
                self.assertEqual([log.name for log in self.folder.glob("?.jsonl")], ["0.jsonl"])
                self.assert_bits_of_threads("0.jsonl", *options)

    def test_a_mesh_of_processes_gives_the_bits_of_threads(self):
        llama = "llama(layers = 2, dim = 16, heads = 4, kv_heads = 2, ffn = 24, vocab = 31)"
        gpt2 = "gpt2(layers = 2, dim = 12, heads = 2, vocab = 29, positions = 9, dropout = 0.1)"
        mixtral = "mixtral(layers = 2, dim = 16, heads = 4, ffn = 8, vocab = 31, experts = 6)"
        for ranks, model, mesh, rest in (
            (4, llama, "tp = 4; sequence_parallel = true", "train { precision = bf16 }"),
            (3, gpt2, "dp = 3; zero = 3", "recompute { each decoder_layer }"),
            (6, llama, "cp = 3; tp = 2", ""),
            (3, mixtral, "dp = 3; ep = 3; expert_capacity = 1", ""),
            (4, gpt2, "dp = 2; pp = 2; zero = 2", "train { precision = bf16 }"),
            (
                8,
                gpt2,
                "dp = 2; tp = 2; pp = 2; sequence_parallel = true; zero = 1",
                "pipeline { schedule = zb_h1; split_backward = true }\nrecompute { each mlp }",
            ),
        ):
            with self.subTest(mesh):
                self.write(
                    "p.ppl",
                    f"model {model}\nmesh {{ {mesh} }}\n{rest}\n"
                    "data { source = random_tokens(); seq_len = 9 }\n"
                    "train { steps = 3; global_batch = 6; optimizer = adamw(lr = 1e-2) }\n",
                )
                self.finish(self.start("mpirun", "-n", ranks, *RUN, "--log=mpi.jsonl"))
                self.assert_bits_of_threads("mpi.jsonl")

    def test_ranks_on_unlike_machines_compile_one_plan(self):
        command = [*RUN, "--set=mesh.pp=2", "--log=mpi.jsonl"]
        one_core = [
            "sh",
            "-c",
            'exec taskset -c "$(taskset -cp $$ | grep -o "[0-9]*$")" "$@"',
            "sh",
        ]
        run = self.start("mpirun", *unlike(command, [*one_core, *command]))
        self.assertRegex(self.finish(run)[0], r"2 processes, the first with .*; 1 thread a rank")
        self.assert_bits_of_threads("mpi.jsonl")

    def test_a_wrong_count_of_processes(self):
        self.assertRegex(
            self.refusal("-n", 2, *RUN),
            r"the mesh has 3 ranks, but mpirun started 2 processes\n *--> p\.ppl:2:",
        )

    def test_ranks_that_differ(self):
        self.write("a.txt", "a" * 999)
        self.write("b.txt", "a" * 900 + "b" * 99)
        for what, setting, first, second in (
            ("plans", "train.clip_norm", 1, 2),
            ("numbers of steps", "train.steps", 4, 5),
            ("learning rates", "train.optimizer", "adamw(lr=1)", "adamw(lr=fn(step) = step)"),
            ("data", "data.source", 'text("a.txt")', 'text("b.txt")'),
        ):
            with self.subTest(what):
                self.assertIn(
                    f"ranks 0 and 1 have different {what}",
                    self.differing(
                        ["--set", f"{setting}={first}"], ["--set", f"{setting}={second}"]
                    ),
                )

    def test_processes_generate_and_evaluate_as_threads_do(self):
        options = ["p.ppl", "--device=cpu", "--set=data.validation=random_tokens()"]
        options += ["--set=mesh.pp=2", "--set=mesh.cp=2", "--set=train.eval_samples=8"]
        for command in (["eval"], ["generate", "--prompt=ab", "--temperature=1", "--tokens=9"]):
            output, _ = self.finish(self.start("mpirun", "-n", 4, PPL, *command, *options))
            self.assertEqual(output, self.succeeds(*command, *options))

    def test_a_failure_of_one_rank_at_the_start(self):
        errors = self.differing([], ['--set=data.source=text("absent.txt")'])
        self.assertRegex(errors, r"(?s)absent\.txt.*this happened on rank 1 alone")

    def test_a_gradient_that_is_not_finite_stops_all_with_one_message(self):
        run = self.start(*HASTY, "-n", 3, *RUN, "--set=train.optimizer=adamw(lr=1e30)")
        _, errors = self.finish(run, status=1)
        self.assertEqual(errors.count("error: "), 1, errors)
        self.assertIn("is not finite", errors)

    def test_without_the_module(self):
        self.assertRegex(
            self.refusal("-x", "PPL_MPI_MODULE=./absent.so", "-n", 3, *RUN),
            r"talk through MPI, but ppl's MPI module can't be loaded \(\./absent\.so",
        )


if __name__ == "__main__":
    require_open_mpi()
    unittest.main()
