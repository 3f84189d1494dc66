#include "interp/tools/import/catalog.h"

#include <algorithm>
#include <array>
#include <map>

namespace ppl::paddle {
namespace {

using enum Group::Fate;

constexpr std::array all_groups{
    Group{listed, "At their defaults, or unused with these settings",
          "model_name_or_path config_name model_type num_hidden_layers hidden_size "
          "intermediate_size num_attention_heads num_key_value_heads vocab_size "
          "max_position_embeddings hidden_dropout_prob attention_probs_dropout_prob "
          "use_flash_attention continue_training resume_from_checkpoint "
          "lora lora_path lora_rank lora_alpha rslora lora_plus_scale "
          "dataset_name_or_path src_length max_length zero_padding chat_template "
          "tensor_parallel_degree pipeline_parallel_degree data_parallel_degree sequence_parallel "
          "context_parallel_degree sep_parallel_degree use_dualpipev "
          "expert_parallel_degree expert_tensor_parallel_degree use_expert_parallel moe_group "
          "n_routed_experts num_experts num_local_experts num_experts_per_tok n_shared_experts "
          "moe_intermediate_size first_k_dense_replace aux_loss_alpha "
          "sharding sharding_degree sharding_parallel_degree virtual_pp_degree "
          "pipeline_schedule_mode pipeline_parallel_config split_backward n_microbatches "
          "recompute recompute_granularity no_recompute_layers pp_recompute_interval "
          "refined_ops_patterns refined_recompute sr "
          "input_dir split max_seq_length per_device_train_batch_size gradient_accumulation_steps "
          "max_steps num_train_epochs autotuner_benchmark skip_data_intervals seed bf16 fp16 "
          "optim learning_rate min_learning_rate lr_scheduler_type warmup_steps warmup_ratio "
          "decay_steps lr_end power num_cycles adam_beta1 adam_beta2 adam_epsilon weight_decay "
          "max_grad_norm do_eval evaluation_strategy eval_steps "
          "output_dir overwrite_output_dir save_strategy save_steps save_total_limit"},

    Group{listed, "How Paddle runs, fuses and overlaps the same work, which ppl decides for itself",
          "enable_auto_parallel to_static use_intermediate_api device no_cuda local_rank "
          "hybrid_parallel_topo_order virtual_pipeline_seg_method tensor_parallel_config "
          "data_parallel_config sharding_parallel_config sequence_parallel_config "
          "tensor_parallel_output tensor_parallel_rank sharding_parallel_mesh_dimension "
          "sharding_comm_buffer_size_MB sharding_offload_opt_buffersize_GB nccl_comm_group_config "
          "recompute_use_reentrant use_fused_* fused_* fuse_* use_fast_layer_norm "
          "enable_linear_fused_grad_add eliminate_transpose release_grads flatten_param_grads "
          "ddp_find_unused_parameters split_inputs_sequence_dim split_norm_comm optim_shard_num "
          "flash_mask use_attn_mask_startend_row_indices reorder_pipeline_priority "
          "use_quick_lora greedy_zero_padding pad_to_multiple_of pad_to_max_length "
          "pre_alloc_memory force_reshard_pp enable_optimizer_timer "
          // PaddleFormers has these as arguments, where PaddleNLP has words of a `*_config`.
          "stage1_tensor_fusion stage1_overlap stage2_overlap split_param sd_release_grads "
          "mp_async_allreduce tp_delay_scale_loss tp_sync_param sync_grad tp_sync_moment "
          "send_recv_overlap p2p_cache_shape pp_delay_scale_loss batch_p2p_comm overlap_p2p_comm "
          "clear_every_step_cache best_unbalanced_scheduler gradient_sync_after_accumulate "
          "dp_allreduce_avg_in_gradinent_scale sp_allreduce_avg_in_gradinent_scale"},
    Group{listed, "Offloading, which changes no result; see `offload` and `train.optimizer_state`",
          "offload_optim tensorwise_offload_optimizer offload_recompute_inputs"},
    Group{listed, "Mixed precision; ppl's master weights, gradients and moments are always fp32",
          "fp16_opt_level amp_master_grad amp_custom_black_list amp_custom_white_list scale_loss "
          "bf16_full_eval fp16_full_eval use_lowprecision_moment"},
    Group{listed, "Reading data, which is tokens already",
          "tokenizer_name_or_path data_impl data_cache share_folder skip_warmup "
          "dataloader_num_workers dataloader_drop_last dataloader_shuffle distributed_dataloader "
          "lazy_data_processing remove_unused_columns label_names ignore_data_skip past_index "
          "pad_token_id from_aistudio from_hf_hub download_hub"},
    Group{listed, "Evaluation, prediction and the choice of what to run",
          "do_train do_predict do_export per_device_eval_batch_size eval_accumulation_steps "
          "eval_iters test_iters max_evaluate_steps minimum_eval_times prediction_loss_only "
          "load_best_model_at_end metric_for_best_model greater_is_better "
          "eval_with_do_generation save_generation_output benchmark"},
    Group{listed, "The form of Paddle's checkpoints",
          "output_signal_dir unified_checkpoint unified_checkpoint_config "
          "ckpt_quant_stage save_on_each_node save_sharded_model load_sharded_model "
          "use_async_save ordered_save_group_size ignore_load_lr_and_optim "
          "ignore_save_lr_and_optim auto_parallel_resume_form_hybrid_parallel "
          "save_sharding_stage1_model_include_freeze_params load_model_with_sharding_tensor_fusion "
          "save_model_with_sharding_tensor_fusion load_sharded_model_remap_parameter_name "
          "enable_zero_cost_checkpoint zcc_* flash_device_save_steps save_tokenizer "
          "save_rng_states pdc_* save_to_aistudio aistudio_* save_checkpoint_format "
          "load_checkpoint_format aoa_config convert_from_hf save_to_hf"},
    Group{listed, "Logs and profiles; see `ppl run --log` and `--trace`",
          "logging_dir logging_strategy logging_first_step logging_steps log_on_each_node "
          "disable_tqdm report_to run_name wandb_* metrics_output_path skip_memory_metrics "
          "skip_profile_timer count_trained_tokens job_schedule_profiler_start "
          "job_schedule_profiler_end profiler_options nvprof_start nvprof_end"},
    Group{listed, "Options of features that are off",
          "expert_max_capacity expert_min_capacity "
          "task_name max_prompt_len intokens lazy "
          "dataset_text_field dataset_num_proc dataset_batch_size dataset_kwargs "
          "model_init_kwargs eval_packing vera_rank lokr_dim num_prefix_tokens "
          "neftune_noise_alpha ssa_group_size_ratio rope_scaling_factor strategy_type "
          "strategy_name weight_blocksize weight_double_quant weight_double_quant_block_size "
          "quant_type smooth* shift* ptq_step gptq_step awq_step auto_clip autoclip_step"},

    Group{refused, "an option of a mixture of experts", "use_moe moe_* num_experts_*"},
    Group{refused, "an adapter other than plain LoRA",
          "pissa lora_use_mixer use_mora loraga loraga_* dislora* vera lokr lokr_path "
          "prefix_tuning prefix_path reft"},
    Group{refused, "another way to fine-tune than on plain pairs of prompt and answer",
          "neftune use_pose_convert autoregressive"},
    Group{refused, "training on preferences",
          "train_dataset_path dev_dataset_path beta loss_type simpo_gamma label_smoothing "
          "pref_loss_ratio sft_loss_ratio dpop_lambda ref_model_update_steps reference_free "
          "desirable_weight undesirable_weight actor_model_name_or_path "
          "reward_model_name_or_path"},
    Group{refused, "quantization",
          "weight_quantize_algo do_ptq do_gptq do_qat do_awq load_quant_model use_fp8 qlora_*"},
    Group{refused, "sparse or extended attention", "use_ssa use_long_sequence_strategies"},
};

// PaddleFormers' names, each with PaddleNLP's.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> renamed{{
    {"tensor_model_parallel_size", "tensor_parallel_degree"},
    {"pipeline_model_parallel_size", "pipeline_parallel_degree"},
    {"virtual_pipeline_model_parallel_size", "virtual_pp_degree"},
    {"data_parallel_size", "data_parallel_degree"},
    {"sharding_parallel_size", "sharding_parallel_degree"},
    {"sep_parallel_size", "sep_parallel_degree"},
    {"context_parallel_size", "context_parallel_degree"},
    {"expert_model_parallel_size", "expert_parallel_degree"},
    {"expert_tensor_model_parallel_size", "expert_tensor_parallel_degree"},
    {"max_seq_len", "max_seq_length"},
    {"min_lr", "min_learning_rate"},
}};

std::vector<std::string> names_in(const Group& group) {
  std::vector<std::string> names(1);
  for (const char c : group.names) {
    if (c == ' ') {
      names.emplace_back();
    } else {
      names.back() += c;
    }
  }
  return names;
}

const std::map<std::string, const Group*, std::less<>>& groups_by_name() {
  static const auto index = [] {
    std::map<std::string, const Group*, std::less<>> by_name;
    for (const Group& group : all_groups) {
      for (const std::string& name : names_in(group)) by_name[name] = &group;
    }
    for (const auto& [newer, older] : renamed) by_name.emplace(newer, by_name.find(older)->second);
    return by_name;
  }();
  return index;
}

}  // namespace

std::span<const Group> groups() { return all_groups; }

const Group* group_of(std::string_view name) {
  const auto& index = groups_by_name();
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyzBGM0123456789_") != std::string_view::npos)
    return nullptr;
  if (const auto exact = index.find(name); exact != index.end()) return exact->second;
  for (const auto& [known, group] : index) {
    if (known.ends_with('*') &&
        name.starts_with(std::string_view(known).substr(0, known.size() - 1)))
      return group;
  }
  return nullptr;
}

std::string_view older_name(std::string_view name) {
  for (const auto& [newer, older] : renamed) {
    if (name == newer) return older;
  }
  return name;
}

std::vector<std::string> known_names() {
  std::vector<std::string> known;
  for (const auto& entry : groups_by_name()) {
    if (!entry.first.ends_with('*')) known.push_back(entry.first);
  }
  return known;
}

}  // namespace ppl::paddle
