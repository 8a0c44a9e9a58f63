// A CPU backend that is as strict as xccl and NCCL, where gloo is forgiving. gloo carries the data.
//
// - It refuses every op but SUM, and every tensor that is not contiguous.
// - A synchronous call returns no Work and keeps no tensor.
// - An asynchronous call runs as late as it may, and keeps its tensors only until then.
//   Made with `keeps_tensors` off it keeps just their addresses, as FlagCX does.
// - A call inside a coalescing block runs when the block has ended.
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
  std::deque<Transfer> pending;

  void drain() {
    for (; !pending.empty(); pending.pop_front()) {
      const Transfer& transfer = pending.front();
      Tensors parts;
      for (const Address& input : transfer.inputs) parts.push_back(input.memory());
      Tensors total{at::cat(parts)};
      gloo->allreduce(total)->wait();
      at::Tensor output = transfer.output.memory();
      if (transfer.is_written) output.copy_(total[0].narrow(0, transfer.offset, output.numel()));
    }
  }
};

class LateWork : public c10d::Work {
 public:
  explicit LateWork(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}

  bool wait(std::chrono::milliseconds) override {
    stream_->drain();
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    stream_->drain();
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(Tensors{});
    return future;
  }

 private:
  std::shared_ptr<Stream> stream_;
};

class XcclRules : public c10d::Backend {
 public:
  XcclRules(const c10::intrusive_ptr<c10d::Backend>& gloo, bool keeps_tensors)
      : Backend(gloo->getRank(), gloo->getSize()), stream_(new Stream{gloo, {}}), keeps_tensors_(keeps_tensors) {}

  const std::string getBackendName() const override { return "xccl"; }
  bool supportsCoalescing() const override { return true; }

  void startCoalescing() override { is_in_block_ = true; }

  WorkPtr endCoalescing() override {
    is_in_block_ = false;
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
    for (const at::Tensor& tensor : all) TORCH_CHECK(tensor.is_contiguous(), "The backend needs contiguous tensors");
    Tensors kept = options.asyncOp && keeps_tensors_ ? all : Tensors{};
    stream_->pending.push_back({{inputs.begin(), inputs.end()}, Address(output), offset, is_written, kept});
  }

  WorkPtr finish(bool is_async) {
    was_async_ = is_async;
    if (is_async) return c10::make_intrusive<LateWork>(stream_);
    if (!is_in_block_) stream_->drain();
    return nullptr;
  }

  std::shared_ptr<Stream> stream_;
  bool keeps_tensors_;
  bool is_in_block_ = false;
  bool was_async_ = false;
};

void take_over(const c10::intrusive_ptr<c10d::ProcessGroup>& group, bool keeps_tensors) {
  c10::intrusive_ptr<c10d::Backend> backend = c10::make_intrusive<XcclRules>(group->getBackend(at::kCPU), keeps_tensors);
  group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM, backend);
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
  library.def("take_stock", take_stock);
}
