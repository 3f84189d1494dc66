"""`ppl run` on machines that only the stand-in can play: hostile ones, and ones that fail."""

import re
import subprocess
import unittest

from gpu_harness import OnGpus, environment, mesh, settings
from harness import PPL, ppl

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

# As in public launch scripts and the images of clouds.
SITE = {
    "NCCL_MIN_NCHANNELS": 32,
    "NCCL_MAX_CTAS": 32,
    "NCCL_ALGO": "Ring,Tree",
    "NCCL_PROTO": "Simple,LL128",
    "NCCL_NVLS_ENABLE": 1,
    "NCCL_COMM_BLOCKING": 0,
}
ONE_STEP = settings("train.steps=1")
TUNED = settings("train.deterministic=false")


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
        for variable in (
            "PPL_CUDA_DEBUG",
            "PPL_CUDA_PROFILE",
            "PPL_CUDA_GRAPHS",
            "PPL_NCCL_TUNING",
        ):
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

    def test_gpus_that_ppl_cant_use_refuse_a_run_that_does_not_name_the_cpu(self):
        for fault, cause in (
            ("old_driver", "driver is for CUDA 11.8"),
            ("library", "libcublasLt"),
            ("old_gpu", "compute capability 7.5"),
        ):
            with self.subTest(fault), machine(fault=fault), environment(CUDA_VISIBLE_DEVICES="0,1"):
                said = self.fails("run", self.program)
                self.assertRegex(said, f"has GPUs, but .*{cause}.*\n(.*\n)*.*`--device cpu`")
        with machine(fault="library"), environment(CUDA_VISIBLE_DEVICES="0,1"):
            self.said(*ONE_STEP, device="cpu")
            self.assertIn("can't use them", self.fails("check", self.program))
            self.succeeds("check", self.program, *settings("cluster.device=h100"))
            self.assertIn("no GPU, since libcublasLt", self.succeeds("plan", self.program))
            repl = subprocess.run(
                [PPL, "repl", self.program],
                input="run(steps = 1)\n",
                cwd=self.folder,
                capture_output=True,
                text=True,
            )
            self.assertIn("can't use them", repl.stderr)

    def test_a_machine_whose_gpus_are_hidden_trains_on_the_cpu(self):
        with machine(fault="library"), environment(CUDA_VISIBLE_DEVICES=""):
            self.assertRegex(self.succeeds("run", self.program, *ONE_STEP), "threads? a rank")

    def test_sums_of_three_have_one_order_whatever_pp_and_the_sites_variables(self):
        def curve(pp, *more):
            return self.curve(*mesh(dp=3, pp=pp), *settings("train.global_batch=3"), *more)

        with machine(gpus=6):
            expected = curve(1)
            with environment(**SITE):
                self.assertEqual(curve(2), expected)
            with environment(PPL_NCCL_TUNING=1):
                self.assertNotEqual(curve(2, *TUNED), curve(1, *TUNED))

    def test_nccl_tunes_itself_only_in_a_run_that_is_not_deterministic(self):
        with environment(PPL_NCCL_TUNING=1):
            self.assertIn("`train { deterministic = false }`", self.failure())

    def test_nccl_fits_in_the_memory_that_the_error_asks_for_on_any_site(self):
        ranks = mesh(dp=2, tp=2, pp=2) + ONE_STEP
        said = self.failure(*ranks, gpus=8, free_mib=200)
        advice = r"takes up to (\d+) MiB, .* had (\d+) MiB left, so lower `cluster.memory` by (\d+)"
        needed, left, more = map(int, re.findall(advice, said)[0])
        self.assertEqual(left + more, needed)
        with machine(gpus=8, free_mib=200 + more), environment(**SITE):
            self.assertEqual(
                self.said(*ranks).count("sets aside NCCL_COMM_BLOCKING=0, NCCL_ALGO"), 1
            )
            with environment(PPL_NCCL_TUNING=1):
                self.assertIn("lower `cluster.memory`", self.failure(*ranks, *TUNED))

    def test_a_plan_leaves_nccl_its_memory(self):
        def limit(ranks, gpus):
            with machine(gpus=gpus):
                return self.plan(self.program, "--device=cuda", *ranks)["memory_limit"] >> 20

        self.assertEqual(limit(mesh(), 1), 79 * 1024)
        self.assertEqual(limit(mesh(dp=2), 1), 79 * 1024 // 2)
        self.assertEqual(limit(mesh(dp=2), 2), 79 * 1024 - 884)

    def test_no_multicast_object_is_needed_and_their_lack_is_not_blamed_on_the_plan(self):
        with machine(fault="multicast"):
            self.said(*ONE_STEP)
            with environment(PPL_NCCL_TUNING=1):
                said = self.failure(*TUNED)
        self.assertIn("NCCL_NVLS_ENABLE=0", said)
        self.assertNotIn("cluster.memory", said)

    def test_an_old_nccl_is_refused_and_a_serial_one_is_warned_of(self):
        self.assertIn("libnccl.so.2 is release 2.20.5", self.failure(fault="old_nccl"))
        with machine(fault="serial_nccl"):
            self.said(*mesh(dp=2), *ONE_STEP)
            result = ppl(*self.run_arguments(*ONE_STEP), cwd=self.folder)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stderr, "warning: .* NCCL 2.26.2 built with CUDA 12.2")

    def test_no_call_waits_behind_a_queue_of_another_groups(self):
        """NCCL starts a GPU's kernels in order, so such a queue would undo the overlap."""
        # On fast links the plan may queue calls that will have ended in time.
        slow = settings("cluster.device=h100 + {bandwidth_within_node: 1e6}")
        for zero in range(4):
            with self.subTest(zero=zero), machine(most_queued=1):
                self.said(*mesh(dp=2, tp=2, zero=zero), *slow, *ONE_STEP)
        # While a later rank waits for its first input, it gathers four sublayers and the head.
        pipeline = mesh(dp=2, tp=2, pp=2, zero=1) + settings("pipeline.layers=even")
        with machine(gpus=8, most_queued=5):
            self.said(*pipeline, *ONE_STEP)

    def test_graphs_take_the_place_of_most_launches(self):
        one_rank = mesh() + settings("train.steps=3")
        with machine(most_launches=60):
            expected = self.curve(*one_rank)
            with environment(PPL_CUDA_GRAPHS=0):
                result = ppl(*self.run_arguments(*one_rank), cwd=self.folder)
        self.assertGreater(int(re.findall(r"makes (\d+) launches", result.stderr)[0]), 400)
        with machine(fault="capture"):
            self.assertIn("launches kernels one by one", self.said(*one_rank))
        self.assertEqual(self.logged(), expected)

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
        for axis, job in (("tp", "0F0"), ("dp", r"reduce 0\.\d+")):
            said = self.failure("--timeout", "2", *mesh(**{axis: 2}), fault="stall")
            self.assertRegex(
                said, f"rank 0 waited 2 s for the collectives of job {job} with rank 1\n"
            )


if __name__ == "__main__":
    unittest.main()
