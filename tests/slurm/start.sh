#!/usr/bin/env bash
# Starts a one-node Slurm for tests/test_slurm.py, with all its state in the given folder. Run it as root on a
# throwaway Debian or Ubuntu machine, after: apt install slurmctld slurmd slurm-client munge
set -euo pipefail
state=$(realpath -m "$1")
node=$(hostname -s)
mkdir -p "$state"/{controller,node}
cat >"$state/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=5
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=$node Default=YES State=UP
CONF
mungekey --create --force --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munged.pid" \
  --log-file "$state/munged.log" --seed-file "$state/munged.seed"
export SLURM_CONF=$state/slurm.conf
slurmctld -c
slurmd
