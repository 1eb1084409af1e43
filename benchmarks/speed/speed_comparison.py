"""Run facespan and other libraries on the same inputs, as whole processes."""

import compileall
import json
import shutil
import sys
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

import facespan
from benchmarks import datasets
from benchmarks.processes import run_facespan, time_process
from benchmarks.speed import peer

HEADER = "Workload", "Program", "Seconds", "CPU seconds", "Ratio", "By CPU", "Peak MiB", "Accuracy"


@dataclass(frozen=True)
class Program:
    """A facespan command or a script of `benchmarks.speed.peer`, with its options."""

    name: str
    library: str = "facespan"
    options: tuple[str, ...] = ()
    command: str | None = None
    """Replaces the command of the workload."""
    source: str | None = None
    """The `src` directory of another release of facespan."""
    workers: str = ""
    """The value of FACESPAN_WORKERS."""
    precision: str = ""
    """The value of FACESPAN_PRECISION."""


FACESPAN, FACESPAN_FLOAT32 = Program("facespan"), Program("facespan, float32", precision="float32")
OPENCV = Program("OpenCV", "opencv")


def configure_opencv(reduction, threshold):
    """Return OpenCV with decoding at 1/`reduction` of the size and a detection `threshold`."""
    size = {1: "full", 2: "half", 4: "quarter"}[reduction]
    options = "--reduction", str(reduction), "--threshold", str(threshold)
    return Program(f"OpenCV, {size} size, threshold {threshold}", "opencv", options)


@dataclass
class SpeedComparison:
    """The working directory, the models and the galleries of a comparison."""

    directory: Path
    interpreters: dict[str, str] = field(default_factory=dict)
    """The Python interpreter of each library that has its own environment."""
    rounds: int = 1
    engine: str = field(default_factory=lambda: datasets.get_engine_reference("sface"))
    """The other libraries run the model files of `sface`."""

    def __post_init__(self):
        # An installed package has bytecode, which PYTHONDONTWRITEBYTECODE denies to a checkout.
        compileall.compile_dir(Path(facespan.__file__).parent, quiet=1)
        self.models = self.directory / ".deepface" / "weights"
        self.models.mkdir(parents=True)
        for name in (peer.DETECTOR_FILE, peer.EMBEDDER_FILE):
            (self.models / name).symlink_to(datasets.get_data_directory() / "models" / name)

    def copy_dataset(self, name, people):
        for person, paths in people.items():
            (self.directory / name / person).mkdir(parents=True)
            for path in paths:
                shutil.copy(path, self.directory / name / person)
        return self.directory / name

    def get_gallery_path(self, program):
        suffix = f"{program.precision}.db" if program.library == "facespan" else ".npz"
        return self.directory / f"{'baseline' if program.source else program.library}{suffix}"

    def run_program(self, program, command, directory):
        """Time `enroll`, which replaces the gallery, `identify`, or `index` into a copy of it."""
        command, gallery = program.command or command, self.get_gallery_path(program)
        if command == "enroll":
            gallery.unlink(missing_ok=True)
        if program.library != "facespan":
            interpreter = self.interpreters.get(program.library, sys.executable)
            arguments = program.library, self.models, command, directory, gallery, *program.options
            return time_process(interpreter, peer.__file__, *arguments)
        if command == "index":
            gallery = shutil.copy(gallery, self.directory / "indexed.db")
        options = "--gallery", gallery, "--engine", self.engine
        if command == "index":  # the boxes come from a second command, which decodes nothing
            run = run_facespan(command, directory, *options, *program.options)
            rows = run_facespan("identify", directory, *options, "--format", "jsonl")
            return run._replace(stdout=rows.stdout)
        inputs = ["--folder", directory] if command == "enroll" else [directory]
        options += *program.options, "--format", "jsonl"
        variables = {"FACESPAN_WORKERS": program.workers, "FACESPAN_PRECISION": program.precision}
        return run_facespan(command, *inputs, *options, source=program.source, **variables)

    def compare_programs(self, workload, command, directory, programs, score_output=None):
        """Report the fastest of `rounds` interleaved runs. Runs over 30 s are not repeated."""
        runs = {program: [] for program in programs}
        for _ in range(self.rounds):
            for program, completed in runs.items():
                if not completed or completed[0].seconds < 30:
                    completed.append(self.run_program(program, command, directory))
        runs_by_name = {program.name: completed for program, completed in runs.items()}
        return format_rows(workload, runs_by_name, score_output)

    def enroll_people(self, name, people, programs=(FACESPAN, FACESPAN_FLOAT32, OPENCV)):
        """Create the galleries, which also fills the caches of optimized graphs."""
        directory = self.copy_dataset(name, people)
        for program in programs:
            self.run_program(program, "enroll", directory)

    def enroll_known_people(self, name, programs):
        """Create the galleries from the five people of the edge-case inputs."""
        known = datasets.get_data_directory() / "inputs/known"
        self.enroll_people(name, {path.name: path.iterdir() for path in known.iterdir()}, programs)


def format_rows(workload, runs_by_name, score_output=None):
    """Format the fastest run of each program, with its time divided by that of the first."""
    best = {name: min(runs, key=attrgetter("seconds")) for name, runs in runs_by_name.items()}
    first = next(iter(best.values()))
    return [
        (
            workload,
            name,
            f"{run.seconds:.2f}",
            f"{run.cpu_seconds:.2f}",
            f"{run.seconds / first.seconds:.2f}",
            f"{run.cpu_seconds / first.cpu_seconds:.2f}",
            run.peak_mib,
            score_output([json.loads(line) for line in run.stdout.splitlines()])
            if score_output and run.stdout
            else "",
        )
        for name, run in best.items()
    ]


def create_accuracy_scorer(count):
    """Create a scorer: the fraction of `count` files with a correct rank-1 candidate."""

    def score_output(rows):
        files = {row["file"] for row in rows if row["nearest"] == Path(row["file"]).parent.name}
        face_count = sum(row["box"] is not None for row in rows)
        return f"{len(files) / count:.1%} rank 1, {face_count:,} faces"

    return score_output
