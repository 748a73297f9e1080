#!/bin/sh
# Maintenance by hand: maintain.sh KUBECTL FOLDER NODE...
# The folder has a Job for each node and step, as NODE-STEP.json.
set -eu
kubectl=$1 folder=$2
shift 2

run() {
  "$kubectl" create -f "$folder/$node-$1.json"
  "$kubectl" wait --for=condition=Complete --timeout=10m -f "$folder/$node-$1.json"
}

boot_and_readiness() {
  "$kubectl" get node "$node" \
    -o 'jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}'
}

for node; do
  run check
  "$kubectl" drain "$node" --ignore-daemonsets --timeout=10m
  run run
  before=$(boot_and_readiness)
  "$kubectl" create -f "$folder/$node-reboot.json"
  until now=$(boot_and_readiness); [ "${now% *}" != "${before% *}" ] && [ "${now#* }" = True ]; do
    sleep 0.2
  done
  run verify
  "$kubectl" uncordon "$node"
done
