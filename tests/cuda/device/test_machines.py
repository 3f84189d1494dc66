"""`ppl run` on machines that only the stand-in can play: hostile ones, and ones that fail."""

import unittest

from gpu_harness import OnGpus, environment, mesh, settings

# Rounding to bf16 hides nearly every change of order, so this looks at each weight.
LOOSE = """
model llama(layers = 1, dim = 128, heads = 2, ffn = 8, vocab = 31)
mesh { tp = 2 }
data { source = random_tokens(); seq_len = 128 }
train { steps = 2; global_batch = 2; precision = bf16; optimizer = adamw(lr = 1e-2) }
test "other bits" {
  fn weights(choice) = run(with { train { deterministic = choice } }).weights
  expect weights(false) != weights(true)
}
"""


def machine(**values):
    """Sets the stand-in's variables, which tests/cuda/standin/settings.h lists."""
    return environment(**{f"PPL_STANDIN_{name.upper()}": value for name, value in values.items()})


class Machines(OnGpus):
    def failure(self, *arguments, **values):
        with machine(**values):
            return self.fails(*self.run_arguments(*arguments))

    def test_the_bits_depend_neither_on_the_gpus_nor_on_the_order_of_streams(self):
        expected = self.curve(*settings("mesh.pp=1"))
        for seed, policy in enumerate(("eager", "random", "late", "starve")):
            for gpus in (1, 2, 4):
                chosen = machine(gpus=gpus, policy=policy, seed=seed)
                with self.subTest(policy=policy, gpus=gpus), chosen:
                    self.assertEqual(self.curve(), expected)

    def test_nor_do_they_on_a_mesh(self):
        """Groups of two, since NCCL adds more ranks in an order of its own."""
        meshes = (
            ("eager", mesh(dp=2, tp=2, zero=3)),
            ("random", mesh(tp=2, pp=2, sequence_parallel=True)),
            ("late", mesh(dp=2, tp=2, zero=2, sequence_parallel=True)),
            ("starve", mesh(dp=2, pp=2, zero=1)),
        )
        for seed, (policy, ranks) in enumerate(meshes):
            run = ranks + settings("train.steps=2", "train.precision=bf16")
            with self.subTest(ranks):
                with machine(gpus=4, policy=policy, seed=seed):
                    over_nccl = self.curve(*run)
                with machine(gpus=1 + seed % 2, policy=policy, seed=seed):
                    self.assertEqual(self.curve(*run), over_nccl)

    def test_giving_up_determinism_reaches_cudnn_and_saves_its_workspace(self):
        """The stand-in's cuDNN reorders its sums if, and only if, it is allowed to."""
        program = self.write("loose.ppl", LOOSE)
        self.assertIn("1 passed", self.succeeds("test", program, "--device=cuda"))

        def workspace(deterministic):
            chosen = settings("data.seq_len=16384", f"train.deterministic={deterministic}")
            return self.plan(program, "--device=cuda", *chosen)["ranks"][0]["memory"]["workspace"]

        score_gradient_bytes = 2 * 16384**2
        self.assertGreater(workspace("true"), score_gradient_bytes)
        self.assertLess(workspace("false"), score_gradient_bytes / 4)

    def test_what_is_missing_is_named(self):
        self.assertIn("driver (libcuda.so.1) is not installed", self.failure(fault="driver"))
        self.assertIn("driver finds no GPU", self.failure(gpus=0))
        self.assertIn("libcublasLt", self.failure(fault="library"))
        self.assertIn("has compute capability 7.5", self.failure(fault="old_gpu"))

    def test_a_switch_is_0_or_1(self):
        for variable in ("PPL_CUDA_DEBUG", "PPL_CUDA_PROFILE"):
            with environment(**{variable: "yes"}):
                self.assertIn(f"{variable} is `yes`", self.failure())

    def test_spare_sms_are_fewer_than_all(self):
        for wrong in ("132", "-1", "4x"):
            with environment(PPL_CUDA_SPARE_SMS=wrong):
                self.assertIn(f"is `{wrong}`, and must be from 0 to 131", self.failure())
        with environment(PPL_CUDA_SPARE_SMS=0):
            self.assertEqual(len(self.curve(*settings("train.steps=1"))), 2)

    def test_a_rank_that_dies_in_start_up_is_named(self):
        for abort in ("returns", "blocks"):
            said = self.failure(fault="start", abort=abort)
            self.assertRegex(said, "rank 1 .*ncclCommInitRankConfig among 4 ranks .* failed")
            self.assertNotIn("cluster.memory", said)

    def test_nccl_without_memory_says_what_to_lower(self):
        self.assertRegex(self.failure(fault="memory"), "rank 1 .*lower `cluster.memory`")

    def test_a_hang_before_the_first_step_times_out(self):
        said = self.failure("--timeout", "2", *mesh(pp=2), fault="warm_up")
        self.assertIn("rank 1 waited 2 s for its memory and its kernels to be ready", said)
        self.assertNotIn("rank 0", said)

    def test_a_failed_link_names_the_peer(self):
        for seed, policy in enumerate(("eager", "late")):
            for ranks in (mesh(pp=2), mesh(tp=2)):
                said = self.failure(*ranks, fault="network", policy=policy, seed=seed)
                self.assertRegex(said, "rank 1 failed.* (from|to|with) rank 0 failed")

    def test_ranks_that_share_gpus_need_no_nccl(self):
        with machine(gpus=3, fault="start"):
            self.assertEqual(len(self.curve()), 8)

    def test_a_kernels_fault_is_reported_with_its_rank(self):
        for gpus in (2, 4):
            said = self.failure(fault="kernel", gpus=gpus)
            self.assertRegex(said, "rank [13] .*GPU 1: .*illegal memory access.*PPL_CUDA_DEBUG=1")

    def test_debugging_names_the_job_at_fault(self):
        with environment(PPL_CUDA_DEBUG=1):
            self.assertIn("GPU 1, in job 1F0: ", self.failure(fault="kernel"))

    def test_an_abort_that_blocks_does_not_hold_up_the_exit(self):
        said = self.failure(fault="network", abort="blocks")
        self.assertRegex(said, "rank 1 .*a peer or the network failed")
        self.assertIn("ncclCommAbort blocks", said)

    def test_a_rank_that_stops_is_named_by_those_that_wait(self):
        said = self.failure("--timeout", "2", fault="stall")
        self.assertIn("rank 2 waited 2 s for 1F0 from rank 1", said)

    def test_so_is_one_that_stops_before_a_collective(self):
        for axis, job in (("tp", "0F0"), ("dp", "reduce 0")):
            said = self.failure("--timeout", "2", *mesh(**{axis: 2}), fault="stall")
            self.assertIn(f"rank 0 waited 2 s for the collectives of job {job} with rank 1\n", said)


if __name__ == "__main__":
    unittest.main()
