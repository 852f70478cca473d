"""`generate` on drawn images, then on ten times as many: time, memory and compilations."""

import tempfile
import time

import measuring

import crossvqa
from crossvqa.runtime.paths import Path
from crossvqa.scenes.sources import Scenes

_IMAGES = 512


def generate(run: str, images: Path, out: Path, count: int) -> dict[str, float]:
    import jax

    import crossvqa.commands.generate  # Loading the libraries would flatter the ratio.

    compilations = []

    def listen(event: str, seconds: float, **_: object) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            compilations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    start, bindings = time.perf_counter(), [f"Generation.max_images = {count}"]
    splits = crossvqa.generate(run, {"new": images}, out, gin_bindings=bindings)["splits"]
    return {
        "questions": sum(split["statistics"]["questions"] for split in splits.values()),
        "seconds": time.perf_counter() - start - sum(compilations),
        "compile_seconds": sum(compilations),
        "compilations": len(compilations),
    }


def main() -> None:
    parser = measuring.parser(__doc__)
    parser.add_argument("--run", default="runs/demo", help="the demo's, which is run if need be")
    arguments, results = parser.parse_args(), {}
    if not Path(arguments.run, "run.json").exists():
        crossvqa.demo(arguments.run)
    for count in (_IMAGES, 10 * _IMAGES):
        with tempfile.TemporaryDirectory() as name:
            scenes = Scenes(train_images=1, held_out_images=count).write(Path(name, "scenes"))
            results[f"{count}_images"] = measuring.in_new_process(
                generate, arguments.run, scenes["night"], Path(name, "out"), count
            )
    few, many = results.values()
    ratios = {key: many[key] / few[key] for key in ("seconds", "peak_gb", "compilations")}
    measuring.report(results | {"ratio": ratios}, arguments.json)


if __name__ == "__main__":
    main()
