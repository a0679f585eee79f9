# gpu-check uses the Python that it finds and installs nothing, since a GPU machine may have no network.
GPU_PYTHON ?= python3
GPU_RESULTS ?= build/gpu.json
THEN_CUDA = $(if $(wildcard cuda.mk),--then "$(MAKE) --no-print-directory gpu-check-cuda GPU_PYTHON=$(GPU_PYTHON)")

.PHONY: gpu-check gpu-rehearsal gpu-report

gpu-check:
	$(GPU_PYTHON) -m bench.gpu.check $(GPU_RESULTS) $(THEN_CUDA)

gpu-rehearsal: $(INSTALLED)
	$(PYTHON) -m bench.gpu.check build/gpu-rehearsal.json --rehearse

gpu-report: $(INSTALLED)
	$(PYTHON) -m bench.gpu.report $(GPU_RESULTS)
