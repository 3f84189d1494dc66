#include "runtime/executor.h"

#include <algorithm>
#include <array>

#include "runtime/overloaded.h"

namespace ppl {

Executor::Executor(const RankPlan& plan, Device& device, Transport& transport)
    : plan_(plan),
      transport_(transport),
      arena_(device.allocate(plan.arena_bytes)),
      events_(plan.events),
      issued_(device.make_event()),
      compute_(device.make_stream()) {
  const auto prepare = [&](const Body& body) {
    Routines routines;
    for (const Action& action : body.actions) {
      const auto* launch = std::get_if<Launch>(&action);
      routines.push_back(launch ? device.prepare(launch->kernel) : nullptr);
    }
    return routines;
  };
  setup_ = prepare(plan.setup);
  std::ranges::transform(plan.bodies, std::back_inserter(bodies_), prepare);
  std::ranges::generate(events_, [&] { return device.make_event(); });
  for (const Instruction& instruction : plan.step) {
    if (const auto* transfer = std::get_if<Transfer>(&instruction)) {
      auto& channel = channels_[{transfer->peer, transfer->direction}];
      if (!channel) channel = device.make_stream();
    }
  }
}

void Executor::write(int64_t address, std::span<const float> values) {
  compute_->copy(at(address), std::as_bytes(values).data(), std::ssize(std::as_bytes(values)));
  compute_->synchronize();
}

void Executor::read(int64_t address, std::span<float> values) {
  const std::span bytes = std::as_writable_bytes(values);
  compute_->copy(bytes.data(), at(address), std::ssize(bytes));
  compute_->synchronize();
}

void Executor::set_up() {
  run(plan_.setup, setup_, {}, nullptr, {});
  compute_->synchronize();
}

void Executor::step(const Batch& batch, Moment moment) {
  for (const Instruction& instruction : plan_.step) {
    std::visit(Overloaded{
                   [&](const Run& job) {
                     moment.microbatch = job.job.microbatch;
                     run(plan_.bodies[job.body], bodies_[job.body], job.slots, &batch, moment);
                   },
                   [&](const Transfer& transfer) { start(transfer); },
                   [&](const Await& await) { compute_->wait(*events_[await.event]); },
                   [&](const AllGather& all) {
                     transport_.all_gather(*compute_, at(all.from), at(all.to), all.bytes);
                   },
               },
               instruction);
  }
  compute_->synchronize();
}

void Executor::run(const Body& body, const Routines& routines, std::span<const int64_t> slots,
                   const Batch* batch, const Moment& moment) {
  const auto locate = [&](const Ref& ref) {
    return at(ref.offset + (ref.slot == Ref::fixed ? 0 : slots[ref.slot]));
  };
  for (size_t i = 0; i < body.actions.size(); ++i) {
    if (const auto* launch = std::get_if<Launch>(&body.actions[i])) {
      std::array<std::byte*, max_operands> operands{};
      std::ranges::transform(launch->operands, operands.begin(), locate);
      compute_->launch(*routines[i], {operands.data(), launch->operands.size()},
                       at(plan_.workspace), moment);
    } else {
      const auto& upload = std::get<Upload>(body.actions[i]);
      const std::span rows = batch->rows(upload.field, moment.microbatch);
      compute_->copy(locate(upload.to), rows.data(), std::ssize(rows));
    }
  }
}

void Executor::start(const Transfer& transfer) {
  Stream& channel = *channels_.at({transfer.peer, transfer.direction});
  // A send waits for its bytes to be written, and a receive for their last use to end.
  compute_->record(*issued_);
  channel.wait(*issued_);
  if (transfer.direction == Transfer::Direction::send) {
    transport_.send(channel, transfer.peer, at(transfer.address), transfer.bytes);
  } else {
    transport_.receive(channel, transfer.peer, at(transfer.address), transfer.bytes);
  }
  channel.record(*events_[transfer.event]);
}

}  // namespace ppl
