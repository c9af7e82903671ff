#!/usr/bin/env bash
# Runs the GPU tests, then every GPU timing. Needs a clone with the dev extra, and the public data.
set -uo pipefail
cd "$(dirname "$0")/.."

python3 -m pytest -m gpu -n 6 --dist load -q tests/methods
status=$?
BENCH_CUDA_KERNELS=${BENCH_CUDA_KERNELS:-1} python3 -m relshot.benchmarks --parts ratios \
    --device cuda --encoders google-bert/bert-base-uncased
exit $((status | $?))
