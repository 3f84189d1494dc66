"""`ppl run` on machines that only the stand-in can play: hostile ones, and ones that fail."""

import unittest

from gpu_harness import OnGpus, environment, settings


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

    def test_what_is_missing_is_named(self):
        self.assertIn("driver (libcuda.so.1) is not installed", self.failure(fault="driver"))
        self.assertIn("driver finds no GPU", self.failure(gpus=0))
        self.assertIn("libcublasLt", self.failure(fault="library"))
        self.assertIn("has compute capability 7.5", self.failure(fault="old_gpu"))

    def test_a_switch_is_0_or_1(self):
        for variable in ("PPL_CUDA_DEBUG", "PPL_CUDA_PROFILE"):
            with environment(**{variable: "yes"}):
                self.assertIn(f"{variable} is `yes`", self.failure())

    def test_a_rank_that_dies_in_start_up_is_named(self):
        for abort in ("returns", "blocks"):
            said = self.failure(fault="start", abort=abort)
            self.assertRegex(said, "rank 1 .*ncclCommInitRankConfig failed")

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


if __name__ == "__main__":
    unittest.main()
