"""What `ppl run` computes on GPUs. These tests run on the stand-in and on real GPUs alike."""

import contextlib
import re
import unittest

from gpu_harness import OnGpus, environment, mesh, one_gpu, settings


class Runs(OnGpus):
    def assert_near(self, arguments, tolerance):
        on_cpu = self.curve(*arguments, device="cpu")
        for gpu, cpu in zip(self.curve(*arguments), on_cpu, strict=True):
            self.assertLess(abs(gpu / cpu - 1), tolerance, arguments)

    def test_checkpoints_resume_to_the_bit_and_on_the_other_device(self):
        saving = settings("mesh.pp=2", 'checkpoint.dir="saved"')
        expected = self.curve()
        self.said(*saving, *settings("train.steps=1"))
        self.assertEqual(self.curve(*saving, *settings("mesh.pp=1", "train.steps=2")), expected[:4])
        self.said(*saving, *settings("train.steps=3"), device="cpu")
        for own, other in zip(self.curve(*saving), expected, strict=True):
            self.assertLess(abs(own / other - 1), 2e-5)

    def test_the_gpu_agrees_with_the_cpu(self):
        rate = "train.optimizer=adamw(lr = 1e-3, weight_decay = 0.1)"
        for model in ("llama_", "gpt2_"):
            # As near as both must be to PyTorch: their sums differ in order.
            self.assert_near(settings(f"chosen={model}", "train.steps=20", rate), 2e-5)

    def test_fused_attention_in_bf16_agrees_with_the_cpu(self):
        fused = settings(
            "chosen=llama(layers = 2, dim = 64, heads = 2, kv_heads = 1, ffn = 24, vocab = 31)",
            *("mesh.pp=2", "data.seq_len=128"),
            *("train.precision=bf16", "train.steps=2", "train.global_batch=2"),
        )
        self.assert_near(fused, 2**-7)  # Two roundings to bf16.
        self.assertNotIn("note:", self.said(*fused), "cuDNN didn't take it")

    def test_a_mesh_in_bf16_agrees_with_the_cpu(self):
        ranks = mesh(dp=2, tp=2, sequence_parallel=True, zero=1)
        model = (
            "chosen=gpt2(layers = 1, dim = 16, heads = 2, vocab = 31, positions = 9, dropout = 0.1)"
        )
        self.assert_near(ranks + settings(model, "train.precision=bf16", "train.steps=2"), 2**-7)

    def test_a_second_run_and_debugging_change_no_bit(self):
        expected = self.curve()
        self.assertEqual(self.curve(), expected)
        with environment(PPL_CUDA_DEBUG=1):
            self.assertEqual(self.curve(), expected)

    def test_graphs_change_no_bit_of_a_run_with_dropout(self):
        run = settings("chosen=gpt2_", "mesh.pp=2", "pipeline.split_backward=true")
        self.assertNotIn("one by one", self.said(*run), "a capture failed")
        expected = self.logged()
        with environment(PPL_CUDA_GRAPHS=0):
            self.assertEqual(self.curve(*run), expected)

    def test_a_profile_counts_each_launch_and_changes_no_bit(self):
        two_ranks = settings("mesh.pp=2", "pipeline.layers=even")
        expected = self.curve(*two_ranks)
        with environment(PPL_CUDA_PROFILE=1):
            profile = self.said(*two_ranks)
        self.assertEqual(self.logged(), expected)
        self.assertEqual(profile.count("profile of a rank"), 2)

        def launches(name):
            return [int(count) for count in re.findall(rf"% +(\d+) .* {name}", profile)]

        # A step has four microbatches, and a rank two layers.
        self.assertEqual(launches(r"Attention fp32\[1,9,4,4\]"), [8, 8])
        self.assertEqual(launches("CrossEntropy "), [4])
        self.assertEqual(len(launches(r"1F\n")), 1)

    def test_a_trace_has_each_job_and_changes_no_bit(self):
        for gpus in (contextlib.nullcontext(), one_gpu()):
            with gpus:
                ranks = mesh(pp=2, dp=2, zero=1)
                self.assertEqual(self.curve(*ranks, "--trace", "t.json"), self.curve(*ranks))
                self.assertIn("all_gather", {s.name for s in self.traced(2).links("rank 3: dp")})


if __name__ == "__main__":
    unittest.main()
