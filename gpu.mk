# gpu-check uses the Python that it finds and installs nothing, since a GPU machine may have no network.
GPU_PYTHON ?= python3
GPU_RESULTS ?= build/gpu.json

.PHONY: gpu-check gpu-rehearsal gpu-report

gpu-check:
	$(GPU_PYTHON) -m bench.gpu $(GPU_RESULTS) $(STAGES)

gpu-rehearsal: $(INSTALLED)
	$(PYTHON) -m bench.gpu build/gpu-rehearsal.json $(STAGES) --rehearse --again all

gpu-report: $(INSTALLED)
	$(PYTHON) -m bench.gpu.report $(GPU_RESULTS)
