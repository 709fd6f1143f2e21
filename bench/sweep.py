"""Every public call, on shapes, types and layouts drawn from a seed. Prints the worst ratios first.

It needs the peers: pip install ".[peers]".
"""

import subprocess
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

import convolutions
import sweep_linear
import sweep_networks
from harness import OURS, duration, race, start
from sweep_data import require_agreement

FAMILIES = (
    sweep_linear.pca_calls,
    sweep_linear.linear_autoencoder_calls,
    sweep_linear.eigh_calls,
    sweep_networks.supervised_calls,
    sweep_networks.autoencoder_calls,
    sweep_networks.autoencoder_training_calls,
    sweep_networks.detector_calls,
    convolutions.convolution_calls,
)


class Result(NamedTuple):
    ratio: float  # to the fastest peer
    line: str
    family: str
    seconds: float


def sweep(options: Any) -> list[Result]:
    results = []
    for draw in range(options.draws):
        for place, family in enumerate(FAMILIES):
            if options.only not in family.__name__:
                continue
            for call in family(np.random.default_rng([options.seed, draw, place])):
                require_agreement(call)
                times = race({OURS: call.ours, **call.peers}, options.repeats)
                ours, peer = times.pop(OURS), min(times, key=times.__getitem__)
                line = f"{duration(ours):>9}  {call.name}  ({peer})"
                results.append(Result(times[peer] / ours, line, family.__name__, ours))
    return sorted(results)


def summarize(label: str, results: list[Result]) -> None:
    ratios = np.array([result.ratio for result in results])
    mean = np.exp(np.log(ratios).mean())
    behind = sum(result.ratio < 1 and result.seconds > 20e-6 for result in results)
    print(f"{label:28}geometric mean {mean:6.2f}x; {behind} of {len(ratios)} behind, over 20 µs")


def extend(parser: Any) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=3, help="of each kind of model")
    parser.add_argument("--busy", action="store_true", help="keep one core busy meanwhile")


def main() -> None:
    options = start(__doc__, extend)
    warnings.simplefilter("ignore")  # the peers' convergence warnings
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if options.busy else None
    try:
        results = sweep(options)
    finally:
        if rival:
            rival.kill()
    for result in results:
        print(f"{result.ratio:7.2f}x {result.line}")
    for family in sorted({result.family for result in results}):
        summarize(family, [result for result in results if result.family == family])


if __name__ == "__main__":
    main()
