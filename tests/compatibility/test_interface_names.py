"""Commands, flags, routes and JSON keys."""

import json
from typing import Literal, get_args, get_origin

import typer
from snapshots import assert_names_preserved, list_key_paths
from support.builders import save_image
from support.servers import run_test_server, wait_for_job
from websockets.sync.client import connect

from mien.cli.main import app


def list_choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for member in get_args(annotation) for choice in list_choices(member)]


def list_cli_names(command, prefix):
    yield prefix
    for parameter in command.params:
        if parameter.param_type_name == "option":
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{prefix} {flag}"
                for choice in list_choices(parameter.type_descriptor.annotation):
                    yield f"{prefix} {flag} {choice}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_cli_names(subcommand, f"{prefix} {name}")


def list_openapi_names(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield from (f"{route} status {status}" for status in operation["responses"])
            for parameter in operation.get("parameters", ()):
                yield (name := f"{route} {parameter['in']} {parameter['name']}")
                yield from (f"{name}={value}" for value in parameter["schema"].get("enum", ()))
    for schema in document["components"]["schemas"].values():
        for name, field in schema.get("properties", {}).items():
            yield from (f"field {name}={value}" for value in field.get("enum", ()))


def test_cli_names_are_preserved():
    assert_names_preserved("cli", list_cli_names(typer.main.get_command(app), "mien"))


def test_http_names_are_preserved(analyzer, portrait, tmp_path):
    image_bytes = save_image(tmp_path / "a.png", portrait).read_bytes()
    with run_test_server(analyzer) as client:
        assert_names_preserved("openapi", list_openapi_names(client.get("/openapi.json").json()))
        job_id = client.post("/api/jobs", content=image_bytes).json()["id"]
        responses = {
            "job": wait_for_job(client, job_id),
            "info": client.get("/api/info").json(),
            "table": client.get(f"/api/jobs/{job_id}/table").json(),
            "run": client.get(f"/api/jobs/{job_id}/run").json(),
            "error": client.get("/api/jobs/unknown").json(),
        }
        with connect(f"ws{client.url[4:]}/api/live", proxy=None) as socket:
            responses["live"] = [json.loads(socket.recv())]
            for message in (image_bytes, b"not an image"):
                socket.send(message)
                responses["live"].append(json.loads(socket.recv()))
    assert_names_preserved("http_keys", list_key_paths(responses))


def test_run_record_keys_are_preserved(command, portrait, tmp_path):
    save_image(tmp_path / "a.png", portrait)
    status, _, stderr = command("analyze", "a.png", "--model", "dap", "-o", "a.csv")
    assert status == 0, stderr
    record = json.loads((tmp_path / "a.csv.run.json").read_text())
    assert_names_preserved("run_record_keys", list_key_paths(record))


def test_evaluation_keys_are_preserved(command, portrait, other_portrait, tmp_path):
    save_image(tmp_path / "a.png", portrait)
    save_image(tmp_path / "b.png", other_portrait)
    (tmp_path / "labels.csv").write_text(
        "path,label,subject,view,split\na.png,happiness,1,0,test\nb.png,neutral,2,45,test\n"
    )
    status, _, stderr = command("evaluate", "labels.csv", "--json", "a.json")
    assert status == 0, stderr
    metrics = json.loads((tmp_path / "a.json").read_text())
    assert_names_preserved("evaluation_keys", list_key_paths(metrics))


def test_cross_validation_keys_are_preserved(command, patterns, tmp_path):
    args = ["--arch", "lbp-svm", "--folds", 2, "--cropped", "--json", "a.json"]
    status, _, stderr = command("evaluate", patterns, *args)
    assert status == 0, stderr
    assert_names_preserved("cross_validation_keys", json.loads((tmp_path / "a.json").read_text()))
