"""Captures a training step of the `cuda` back end in a CUDA graph, and replays it on new inputs."""

import torch
from torch import Tensor

from bench.gpu import cases as gpu_cases


def replay_matches_eager(scale: gpu_cases.Scale, device: torch.device) -> bool:
    """The capture itself fails if a kernel uses another stream, or if anything calls cudaMalloc or waits."""
    inputs = gpu_cases.arguments(gpu_cases.Case("tree", scale.tree_lengths[0], "cuda"), scale, device)
    leaves = [x.requires_grad_() for x in inputs.values() if isinstance(x, Tensor)]
    attend, grad_out = gpu_cases.contender("cuda"), torch.randn_like(inputs["query"])

    def step() -> list[Tensor]:
        out = attend(**inputs)
        return [out.detach(), *torch.autograd.grad(out, leaves, grad_out)]

    side_stream = torch.cuda.Stream()  # Torch asks for a warm-up off the default stream.
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        step()
    torch.cuda.current_stream().wait_stream(side_stream)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    for tensor in (*leaves, grad_out):
        tensor.detach().normal_(std=0.5)
    graph.replay()
    return all(map(torch.equal, replayed, step()))
