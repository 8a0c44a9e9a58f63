// A CPU backend that is as strict as xccl and NCCL, where gloo is forgiving. gloo carries the data.
//
// - It refuses every op but SUM, and every tensor that is neither contiguous nor `channels_last`.
// - A synchronous call returns no Work and keeps no tensor.
// - An asynchronous call runs as late as it may, and keeps its tensors only until then. Its future holds its outputs.
//   Made with `keeps_tensors` off it is as FlagCX: it keeps just their addresses, and its future follows nothing.
// - Made with `host_runs_ahead`, a plain wait and a poll never block, and only a wait with a timeout does.
//   The host's later arithmetic then comes before the transfer, so this suits only a test of late peers.
// - A coalescing block belongs to the thread. It defers the calls of every group, and no wait inside it runs them.
// - The tensors of a batch are summed one after another, so memory that two of them share is summed twice.
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/library.h>

#include <deque>

namespace {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

std::vector<WeakStorage> storages_seen;
int64_t freed_too_early = 0;

// Where a tensor lies. It does not keep the tensor alive.
class Address {
 public:
  explicit Address(const at::Tensor& tensor)
      : storage_(tensor.storage().getWeakStorageImpl()),
        data_(tensor.data_ptr()),
        length_(tensor.numel()),
        options_(tensor.options()) {
    storages_seen.push_back(storage_);
  }

  // Memory that is gone is counted and replaced, so that the other ranks are not left waiting.
  at::Tensor memory() const {
    if (storage_.expired()) {
      freed_too_early++;
      return at::zeros({length_}, options_);
    }
    return at::from_blob(data_, {length_}, options_);
  }

 private:
  WeakStorage storage_;
  void* data_;
  int64_t length_;
  at::TensorOptions options_;
};

// One sum. The inputs are joined and summed over the ranks, and the output gets the elements from `offset` on.
struct Transfer {
  std::vector<Address> inputs;
  Address output;
  int64_t offset;
  bool is_written;
  Tensors kept;
};

// Stands for a device's stream: its transfers run in order, and only when something needs them to.
struct Stream {
  c10::intrusive_ptr<c10d::Backend> gloo;
  bool host_runs_ahead;
  std::deque<Transfer> pending;
  int64_t enqueued = 0;
  int64_t finished = 0;
  Tensors total;  // of the first pending transfer, once that has started
  WorkPtr in_flight;

  WorkPtr start() {
    if (!in_flight) {
      Tensors parts;
      for (const Address& input : pending.front().inputs) parts.push_back(input.memory());
      total = {at::cat(parts)};
      in_flight = gloo->allreduce(total);
    }
    return in_flight;
  }

  void run_up_to(int64_t count, std::chrono::milliseconds timeout = kNoTimeout) {
    for (; finished < count && !pending.empty(); pending.pop_front(), finished++) {
      start()->wait(timeout);
      in_flight.reset();
      const Transfer& transfer = pending.front();
      at::Tensor output = transfer.output.memory();
      if (transfer.is_written) output.copy_(total[0].narrow(0, transfer.offset, output.numel()));
    }
  }

  void run_what_is_ready() {
    while (!pending.empty() && start()->isCompleted()) run_up_to(finished + 1);
  }

  void drain() { run_up_to(enqueued); }
};

// The coalescing block of this thread. Its transfers reach their streams when the outermost block has ended.
struct Block {
  int depth = 0;
  std::vector<std::pair<std::shared_ptr<Stream>, Transfer>> transfers;
  std::vector<std::shared_ptr<Stream>> synchronous;  // the streams of its synchronous calls

  void launch() {
    for (auto& [stream, transfer] : transfers) stream->pending.push_back(std::move(transfer));
    transfers.clear();
  }
};

thread_local Block block;

class LateWork : public c10d::Work {
 public:
  LateWork(std::shared_ptr<Stream> stream, Tensors outputs, bool has_a_true_future)
      : stream_(std::move(stream)),
        count_(stream_->enqueued),
        outputs_(std::move(outputs)),
        has_a_true_future_(has_a_true_future) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (!stream_->host_runs_ahead) stream_->run_up_to(count_);
    else if (timeout != kNoTimeout) stream_->run_up_to(count_, timeout);
    synchronize();
    return true;
  }

  // The device gets on while the host polls.
  bool isCompleted() override {
    bool was_completed = stream_->finished >= count_;
    if (stream_->host_runs_ahead) stream_->run_what_is_ready();
    else stream_->run_up_to(count_);
    return was_completed;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    if (has_a_true_future_) stream_->run_up_to(count_);
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

 private:
  std::shared_ptr<Stream> stream_;
  int64_t count_;
  Tensors outputs_;
  bool has_a_true_future_;
};

class XcclRules : public c10d::Backend {
 public:
  XcclRules(const c10::intrusive_ptr<c10d::Backend>& gloo, bool keeps_tensors, bool host_runs_ahead)
      : Backend(gloo->getRank(), gloo->getSize()),
        stream_(new Stream{gloo, host_runs_ahead}),
        keeps_tensors_(keeps_tensors) {}

  const std::string getBackendName() const override { return "xccl"; }
  bool supportsCoalescing() const override { return true; }

  void startCoalescing() override { block.depth++; }

  WorkPtr endCoalescing() override {
    if (--block.depth == 0) {
      block.launch();
      for (auto& stream : std::exchange(block.synchronous, {})) {
        if (stream != stream_) stream->drain();
      }
    }
    return finish(was_async_);
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    for (const at::Tensor& tensor : tensors) enqueue({tensor}, tensor, 0, true, options);
    return finish(options.asyncOp);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    enqueue({tensors[0]}, tensors[0], 0, options.rootRank == rank_, options);
    return finish(options.asyncOp);
  }

  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ReduceScatterOptions& options) override {
    enqueue(inputs[0], outputs[0], rank_ * outputs[0].numel(), true, options);
    return finish(options.asyncOp);
  }

  // torch has renamed the next three, so each stands here under both names, and without `override`.
  WorkPtr all_gather_single(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) {
    stream_->drain();
    std::vector<Tensors> outputs{output.view(-1).chunk(size_)};
    Tensors inputs{input.view(-1)};
    stream_->gloo->allgather(outputs, inputs)->wait();
    return finish(options.asyncOp);
  }

  WorkPtr reduce_scatter_single_coalesced(Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
    for (size_t i = 0; i < outputs.size(); i++) enqueue({inputs[i]}, outputs[i], rank_ * outputs[i].numel(), true, options);
    return finish(options.asyncOp);
  }

  WorkPtr reduce_scatter_single(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options) {
    Tensors outputs{output}, inputs{input};
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options) {
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) {
    return all_gather_single(output, input, options);
  }

  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options) {
    return reduce_scatter_single(output, input, options);
  }

 private:
  template <typename Options>
  void enqueue(const Tensors& inputs, const at::Tensor& output, int64_t offset, bool is_written, const Options& options) {
    TORCH_CHECK(options.reduceOp == c10d::ReduceOp::SUM, "The backend refuses every op but SUM");
    Tensors all = inputs;
    all.push_back(output);
    for (const at::Tensor& tensor : all) {
      TORCH_CHECK(tensor.is_contiguous(tensor.suggest_memory_format()), "The backend needs contiguous tensors");
    }
    Tensors kept = options.asyncOp && keeps_tensors_ ? all : Tensors{};
    if (!kept.empty()) outputs_.push_back(output);
    block.transfers.push_back({stream_, {{inputs.begin(), inputs.end()}, Address(output), offset, is_written, kept}});
    stream_->enqueued++;
    if (block.depth == 0) block.launch();
  }

  WorkPtr finish(bool is_async) {
    was_async_ = is_async;
    Tensors outputs = std::exchange(outputs_, {});
    if (is_async) return c10::make_intrusive<LateWork>(stream_, outputs, keeps_tensors_);
    if (block.depth == 0) stream_->drain();
    else block.synchronous.push_back(stream_);
    return nullptr;
  }

  std::shared_ptr<Stream> stream_;
  Tensors outputs_;  // of the call that is being made
  bool keeps_tensors_;
  bool was_async_ = false;
};

void take_over(const c10::intrusive_ptr<c10d::ProcessGroup>& group, bool keeps_tensors, bool host_runs_ahead) {
  c10::intrusive_ptr<c10d::Backend> backend =
      c10::make_intrusive<XcclRules>(group->getBackend(at::kCPU), keeps_tensors, host_runs_ahead);
  group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
}

// A caller in C++, which starts all its AVGs before it waits for any.
void average(const c10::intrusive_ptr<c10d::ProcessGroup>& group, Tensors tensors) {
  c10d::AllreduceOptions options;
  options.reduceOp = c10d::ReduceOp::AVG;
  std::vector<WorkPtr> works;
  for (const at::Tensor& tensor : tensors) {
    Tensors one{tensor};
    works.push_back(group->allreduce(one, options));
  }
  for (const WorkPtr& work : works) work->wait();
}

// Since the last call: how many buffers were freed before their collective ran, and how many are still alive.
std::tuple<int64_t, int64_t> take_stock() {
  int64_t alive = std::count_if(storages_seen.begin(), storages_seen.end(), [](auto& seen) { return !seen.expired(); });
  storages_seen.clear();
  return {std::exchange(freed_too_early, 0), alive};
}

}  // namespace

TORCH_LIBRARY(xccl_rules, library) {
  library.def("take_over", take_over);
  library.def("average", average);
  library.def("take_stock", take_stock);
}
