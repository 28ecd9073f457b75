"""`mien reproduce`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Argument, Context, Exit, Option, Typer

from mien.cli import options
from mien.cli.console import display_progress, print_stderr, print_stdout
from mien.cli.training_options import start_training_process
from mien.utils.cache import create_cache_directory
from mien.utils.dependencies import require_extra
from mien.utils.filesystem import reserve_outputs, write_json

app = Typer(
    help="Run a paper's experiments, and compare the results with its own.", no_args_is_help=True
)

_WorkDirectory = Annotated[
    Path | None, Option("--work", help="Where the models are kept. Default: in Mien's cache.")
]
_Repeats = Annotated[
    int, Option(min=1, help="Seeds to run, for standard deviations and paired intervals.")
]


@app.command("mpcnn")
def reproduce_mpcnn(
    context: Context,
    data: Annotated[
        list[Path],
        Argument(
            metavar="DATA...",
            help="The directories of KDEF or BU-3DFE, and of further test sets, such as SFEW.",
        ),
    ],
    epochs: Annotated[
        int | None,
        Option(
            min=1,
            help="For each run; 4 or 6 times as many with augmentation. Default: the run's own.",
        ),
    ] = None,
    repeats: _Repeats = 1,
    only: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="Only this run, or 'costs' for Table IX. May be repeated."),
    ] = None,
    work_directory: _WorkDirectory = None,
    json: options.Json = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    detector: options.Detector = None,
    force: options.Force = False,
) -> None:
    """Tables II to IX of the MPCNN paper. Run it again to resume."""
    require_extra("train")
    from mien.cli.schemas import CostRecord, MpcnnRecord, MpcnnRunRecord
    from mien.datasets.loading import load_dataset
    from mien.detection.yunet import load_detector
    from mien.reproduction import mpcnn_published, mpcnn_tables
    from mien.reproduction.mpcnn_experiments import COSTS, Plan, run_experiments
    from mien.reproduction.profiling import Cost, measure_cost

    context.with_resource(reserve_outputs([json], force, inputs=data))
    start_training_process()
    datasets = [load_dataset(path) for path in data]
    work_directory = work_directory or create_cache_directory("reproduce")
    plan = Plan(work_directory, epochs, repeats, seed, device, only or ())
    network_costs: dict[str, Cost] = {}
    with display_progress() as progress:
        scores_by_run = run_experiments(datasets, plan, load_detector(detector), progress)
        for name in mpcnn_published.COSTS if plan.includes_run(COSTS) else ():
            progress("Timing networks", len(network_costs), len(mpcnn_published.COSTS), name)
            network_costs[name] = measure_cost(name, device)
    omissions = mpcnn_tables.list_skipped_experiments(
        scores_by_run, [dataset.name for dataset in datasets], network_costs
    )
    for table in mpcnn_tables.format_tables(scores_by_run, network_costs):
        print_stdout(f"{table}\n")
    if json:
        runs = [
            MpcnnRunRecord(
                **asdict(score.metrics),
                training_dataset=training_name,
                run=run,
                test_dataset=test_name,
                seed=run_seed,
            )
            for (training_name, run, test_name), repetitions in scores_by_run.items()
            for run_seed, score in enumerate(repetitions, seed)
        ]
        cost_records = {
            name: CostRecord(cost.convolutions, cost.size_mb, cost.train_ms, cost.test_ms)
            for name, cost in network_costs.items()
        }
        write_json(json, MpcnnRecord(epochs, runs, cost_records, omissions))
    read_errors = (score.metrics.read_errors for group in scores_by_run.values() for score in group)
    _finish_command(omissions, work_directory, read_errors)


@app.command("dap")
def reproduce_dap(
    context: Context,
    data: Annotated[
        list[Path],
        Argument(
            metavar="DATA...", help="The directories of CK+, MMI and GEMEP-FERA; or KDEF, to morph."
        ),
    ],
    epochs: Annotated[
        int | None, Option(min=1, help="For each network and fold. Default: its recipe's.")
    ] = None,
    repeats: _Repeats = 1,
    variants: Annotated[
        list[str] | None,
        Option(
            "--variant",
            metavar="NAME",
            help="The clips to morph from KDEF: frontal (the default), half-profile, profile, "
            "misaligned, asynchronous or combined. Several are pooled for training.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="RUN", help="Only this run. May be repeated.")
    ] = None,
    work_directory: _WorkDirectory = None,
    json: options.Json = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    detector: options.Detector = None,
    force: options.Force = False,
) -> None:
    """Tables 3 to 8 and Figs. 5 and 6 of the 3DCNN-DAP paper. Run it again to resume."""
    require_extra("train")
    from mien.cli.schemas import DapRecord, DapRunRecord
    from mien.datasets.loading import load_dataset
    from mien.detection.yunet import load_detector
    from mien.reproduction import dap_figures, dap_tables
    from mien.reproduction.dap_experiments import run_experiments
    from mien.reproduction.mpcnn_experiments import Plan

    context.with_resource(reserve_outputs([json], force, inputs=data))
    start_training_process()
    datasets, face_detector = [load_dataset(path) for path in data], load_detector(detector)
    work_directory = work_directory or create_cache_directory("reproduce")
    plan = Plan(work_directory, epochs, repeats, seed, device, only or ())
    with display_progress() as progress:
        results = run_experiments(datasets, plan, face_detector, progress, variants or ())
    for table in dap_tables.format_tables(results):
        print_stdout(f"{table}\n")
    for name, runs in results.items():
        if "dap" in runs:
            figure_path = work_directory / name / "curves.png"
            figure_path.parent.mkdir(exist_ok=True)
            dap_figures.write_curves(runs["dap"], face_detector, figure_path)
            print_stdout(f"Loss and intensity curves, as in Figs. 5 and 6: {figure_path}\n")
    omissions = dap_tables.list_skipped_experiments(results)
    records = [
        DapRunRecord(**asdict(score.metrics), dataset_name=name, run=run, seed=run_seed)
        for name, runs in results.items()
        for run, result in runs.items()
        for run_seed, score in enumerate(result.scores, seed)
    ]
    if json:
        write_json(json, DapRecord(epochs, seed, records, omissions))
    _finish_command(omissions, work_directory, (record.read_errors for record in records))


def _finish_command(
    omissions: list[str], work_directory: Path, read_errors: Iterable[list[str]]
) -> None:
    print_stdout("\n".join(["Omitted:", *(f"- {line}" for line in omissions)]))
    print_stderr(
        f"The models are in {work_directory}. They are subject to the licenses of their data."
    )
    if messages := set[str]().union(*read_errors):
        print_stderr("\n".join(sorted(messages)))
        raise Exit(1)
