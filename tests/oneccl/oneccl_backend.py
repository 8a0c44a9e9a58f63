"""The backend "oneccl". As in xccl, reducing collectives go to oneCCL with their op unchanged. The rest go to gloo.

With ONECCL_API=c it calls the C API and drops the result, as xccl does in torch 2.14.
"""

import ctypes
import os

import torch
import torch.distributed as dist

from avgfix.verify import simulated


def register():
    dist.Backend.register_backend("oneccl", Group, devices=["cpu"])


class CppApi:
    TYPES = ("int8", "uint8", "int16", "", "int32", "", "int64", "", "float16", "float32", "float64", "bfloat16")
    OPS = ("SUM", "PRODUCT", "MIN", "MAX", "AVG")

    def __init__(self, store, rank, size):
        self.library, self.communicator = ctypes.CDLL(f"{os.environ['ONECCL_FOLDER']}/shim.so"), ctypes.c_void_p()
        if rank == 0:
            self.call("host", address := ctypes.create_string_buffer(4096))
            store.set("oneccl", address.raw)
        self.call("join", ctypes.byref(self.communicator), size, store.get("oneccl"), rank)

    def call(self, name, *args):
        function = getattr(self.library, name)
        function.restype = ctypes.c_char_p
        if error := function(*args):
            raise RuntimeError(error.decode())

    def reduce(self, name, *args):
        self.call(name, *args, self.communicator)


class UniqueId(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 4096),)


class CApi:
    TYPES = ("int8", "uint8", "int32", "", "int64", "", "float16", "float32", "float64", "bfloat16")
    OPS = ("SUM", "PRODUCT", "MAX", "MIN", "AVG")

    def __init__(self, store, rank, size):
        self.library, self.communicator = ctypes.CDLL("libccl.so.2"), ctypes.c_void_p()
        if rank == 0:
            unique = UniqueId()
            assert self.library.onecclGetUniqueId(ctypes.byref(unique)) == 0
            store.set("oneccl", bytes(unique))
        unique = UniqueId.from_buffer_copy(store.get("oneccl"))
        join = self.library.onecclCommInitRank
        assert join(ctypes.byref(self.communicator), ctypes.c_size_t(size), unique, rank) == 0

    def reduce(self, name, *args):
        function = {"allreduce": "AllReduce", "reduce": "Reduce", "reduce_scatter": "ReduceScatter"}[name]
        getattr(self.library, f"oneccl{function}")(*args, self.communicator, None)


class Group(simulated._FaultyGroup):
    """The simulated backend's forwarding to gloo, with every reducing collective replaced."""

    def __init__(self, store, rank, size, timeout):
        super().__init__("", store, rank, size, timeout)
        self.api = (CApi if os.environ.get("ONECCL_API") == "c" else CppApi)(store, rank, size)

    def getBackendName(self):
        return "oneccl"

    def _send(self, name, outputs, inputs, options, *root):
        asked = getattr(options, "reduceOp", options)
        op = asked.op.name
        for output, tensor in zip(outputs, inputs, strict=True):
            assert output.is_contiguous() and tensor.is_contiguous()
            if op == "PREMUL_SUM":  # xccl multiplies by itself too, since torch 2.12
                tensor = tensor * asked.__getstate__()[1]
            buffers = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_void_p(output.data_ptr())
            dtype = self.api.TYPES.index(str(tensor.dtype).removeprefix("torch."))
            number = self.api.OPS.index(op.removeprefix("PREMUL_"))
            self.api.reduce(name, *buffers, ctypes.c_size_t(output.numel()), dtype, number, *root)
        (done := torch.futures.Future()).set_result(outputs)
        return torch._C._distributed_c10d._create_work_from_future(done)

    def allreduce(self, tensors, opts):
        return self._send("allreduce", tensors, tensors, opts)

    def reduce(self, tensors, opts):
        return self._send("reduce", tensors, tensors, opts, opts.rootRank)

    def reduce_scatter(self, outputs, inputs, opts):
        return self._send("reduce_scatter", outputs, [torch.stack(parts) for parts in inputs], opts)

    def reduce_scatter_single(self, output, tensor, opts):
        return self._send("reduce_scatter", [output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs, inputs, opts):
        return self._send("reduce_scatter", outputs, inputs, opts)

    allreduce_coalesced, _reduce_scatter_base = allreduce, reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
