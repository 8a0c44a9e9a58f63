#!/bin/bash
# run.sh FOLDER SECONDS COMMAND...
# Runs COMMAND with the oneCCL in FOLDER, in namespaces that have only loopback and a /dev/shm of their own.
# The PID namespace ends every process of the job when COMMAND ends. Needs root and iproute2.
set -eu
folder=$(realpath "$1"); shift
export LD_LIBRARY_PATH=$folder FI_PROVIDER_PATH=$folder ONECCL_FOLDER=$folder
export PYTHONPATH=$folder:$(dirname "$0")${PYTHONPATH:+:$PYTHONPATH}
export CCL_LOG_LEVEL=error CCL_YIELD=sleep   # by default it spins while it waits
export CCL_ATL_TRANSPORT=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo CCL_KVS_IFACE=lo CCL_PROCESS_LAUNCHER=torchrun GLOO_SOCKET_IFNAME=lo
exec unshare --net --uts --mount --pid --fork --kill-child --mount-proc \
  sh -c 'ip link set lo up && hostname localhost && mount -t tmpfs shm /dev/shm && timeout -k 5 "$@"' - "$@"
