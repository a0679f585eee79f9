"""The usual benchmarks of the model layer."""

from bench.parameters import grid

TOKENS = 1024  # in a batch

ENCODER_PASSES = [
    benchmark
    for layers, head_size in ((6, 32), (12, 64))
    for n in (32, 512)
    for benchmark in grid(
        layers=layers,
        heads=12,
        head_size=head_size,
        n=n,
        batch=TOKENS // n,
        dtype=("float32", "bfloat16"),
        device="cpu",
        threads=2,
        contender=("g2g", "stock"),
    )
]
PREDICTIONS = grid(task="parser", n=None, threads=2, contender="g2g")
