// Lets ctypes call oneCCL's C++ API, which is what xccl calls up to torch 2.13.
// Each function returns NULL, or the text of oneCCL's own exception.
#include <cstring>
#include <oneapi/ccl.hpp>

static auto &stores = *new std::vector<ccl::shared_ptr_class<ccl::kvs>>;  // never freed: communicators outlive main

template <class Call> static const char *error_of(Call call) {
  static thread_local std::string error;
  try {
    call();
    return nullptr;
  } catch (std::exception &exception) {
    return (error = exception.what()).c_str();
  }
}

extern "C" {
const char *host(char *address) {
  return error_of([&] {
    ccl::init();
    stores.push_back(ccl::create_main_kvs());
    auto own = stores.back()->get_address();
    memcpy(address, own.data(), own.size());
  });
}

const char *join(ccl::communicator **comm, int size, char *address, int rank) {
  return error_of([&] {
    ccl::init();
    ccl::kvs::address_type hosts;
    memcpy(hosts.data(), address, hosts.size());
    if (rank) stores.push_back(ccl::create_kvs(hosts));
    *comm = new ccl::communicator(ccl::create_communicator(size, rank, stores.back()));
  });
}

const char *allreduce(void *in, void *out, size_t count, int type, int op, ccl::communicator *comm) {
  return error_of([&] { ccl::allreduce(in, out, count, ccl::datatype(type), ccl::reduction(op), *comm).wait(); });
}

const char *reduce(void *in, void *out, size_t count, int type, int op, int root, ccl::communicator *comm) {
  return error_of([&] { ccl::reduce(in, out, count, ccl::datatype(type), ccl::reduction(op), root, *comm).wait(); });
}

const char *reduce_scatter(void *in, void *out, size_t count, int type, int op, ccl::communicator *comm) {
  return error_of([&] { ccl::reduce_scatter(in, out, count, ccl::datatype(type), ccl::reduction(op), *comm).wait(); });
}
}
