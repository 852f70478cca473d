"""`generate` on drawn pictures, then on ten times as many: time, memory and compilations."""

import tempfile
import time

import measuring

import crossvqa
from crossvqa.paths import Path
from crossvqa.scenes.sources import Scenes

_PICTURES = 512


def generate(run: str, pictures: Path, out: Path, count: int) -> dict[str, float]:
    import jax

    import crossvqa.pipeline.generating  # Loading the libraries would flatter the ratio.

    compilations = []

    def listen(event: str, seconds: float, **_: object) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            compilations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    start, bindings = time.perf_counter(), [f"Generation.max_pictures = {count}"]
    splits = crossvqa.generate(run, {"new": pictures}, out, gin_bindings=bindings)["splits"]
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
    for count in (_PICTURES, 10 * _PICTURES):
        with tempfile.TemporaryDirectory() as name:
            scenes = Scenes(train_pictures=1, held_out_pictures=count).write(Path(name, "scenes"))
            work = (arguments.run, scenes["night"], Path(name, "out"), count)
            results[f"{count}_pictures"] = measuring.in_new_process(generate, *work)
    few, many = results.values()
    ratios = {key: many[key] / few[key] for key in ("seconds", "peak_gb", "compilations")}
    measuring.report(results | {"ratio": ratios}, arguments.json)


if __name__ == "__main__":
    main()
